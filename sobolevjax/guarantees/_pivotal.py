"""Sampling without replacement, with given probabilities and spread over space."""

import numpy as np
from jaxtyping import Float, Int


def inclusion_probabilities(scores: Float[np.ndarray, " N"], count: int) -> Float[np.ndarray, " N"]:
    """min(1, c · scores), with c such that they add up to `count`. The scores are positive."""
    ordered = np.sort(scores)
    # The factor if the k largest are capped at 1, for k = 0, 1, ...
    factors = (count - np.arange(count)) / np.cumsum(ordered)[::-1][:count]
    return np.minimum(factors[np.argmax(factors * ordered[::-1][:count] <= 1 + 1e-12)] * scores, 1)


def pivotal_sample(
    points: Float[np.ndarray, "N k"],
    probabilities: Float[np.ndarray, " N"],
    rng: np.random.Generator,
) -> Int[np.ndarray, " count"]:
    """Ascending indices, each present with its probability (the pivotal method).

    The points are halved again and again, and neighbouring cells compete for their probability. So
    every cell gets its expected number of points to within one.
    """
    chosen = np.flatnonzero(probabilities >= 1).tolist()

    def settle(cell: np.ndarray) -> tuple[int, float]:
        """Decide all of `cell` but one point, and return that with the probability left over."""
        totals = np.cumsum(probabilities[cell])
        if totals[-1] <= 1:
            return cell[np.searchsorted(totals, rng.random() * totals[-1])], totals[-1]
        cell = cell[np.argsort(_positions(points[cell], probabilities[cell]))]
        # A cut at a whole number leaves cells that hold exactly one point each.
        cut = np.searchsorted(np.cumsum(probabilities[cell]), max(round(totals[-1] / 2), 1))
        (i, a), (j, b) = map(settle, np.split(cell, [np.clip(cut, 1, len(cell) - 1)]))
        if a + b <= 1:
            return i if rng.random() * (a + b) < a else j, a + b
        winner, other = (i, j) if rng.random() * (2 - a - b) < 1 - b else (j, i)
        chosen.append(winner)
        return other, a + b - 1

    if len(open_points := np.flatnonzero(probabilities < 1)):
        last, left = settle(open_points)
        chosen += [last] if left > 0.5 else []
    return np.sort(chosen)


def _positions(points: Float[np.ndarray, "N k"], weights: np.ndarray) -> Float[np.ndarray, " N"]:
    """The coordinates along the principal axis, roughly, by power iteration."""
    weights = (weights / weights.sum()).astype(points.dtype)
    centered = points - weights @ points
    positions = centered[:, np.argmax(weights @ centered**2)]
    for _ in range(3):
        axis = (weights * positions) @ centered
        positions = centered @ (axis / (np.abs(axis).max() or 1))
    return positions
