"""Enumeration of exponents and frequencies, and the limit on the size of a basis."""

import functools

import numpy as np
from jaxtyping import Int

MOST_FUNCTIONS = 16_384  # one n×n form then takes 1 GiB in float32, and a fit holds about a dozen


def require_size(n: int) -> None:
    """Refuse a basis whose forms would not fit in memory."""
    if n > MOST_FUNCTIONS:
        raise ValueError(
            f"the basis has {n:,} functions or more, but at most {MOST_FUNCTIONS:,} are supported; "
            "lower its degree or size, or use radial or ridge functions in high dimension"
        )


@functools.lru_cache(maxsize=32)
def multi_indices(d: int, most: int, *, signed: bool = False) -> Int[np.ndarray, "n d"]:
    """The k ∈ Nᵈ with Σ kᵢ ≤ `most`, or, if `signed`, the k ∈ Zᵈ with |k| ≤ `most`; by size."""
    values = np.arange(-most if signed else 0, most + 1)
    costs, budget = (values**2, most**2) if signed else (values, most)
    indices, spent = np.zeros((1, 0), int), np.zeros(1, int)
    for _ in range(d):
        rows, choices = np.nonzero(spent[:, None] + costs <= budget)
        require_size(len(rows))
        indices = np.column_stack([values[choices], indices[rows]])
        spent = spent[rows] + costs[choices]
    return indices[np.argsort(spent, kind="stable")]
