"""Graph Laplacians, scaled to approximate the Laplace operator itself (Tewodrose, §3)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from sobolevjax.spaces._checks import as_array, as_count, as_positive
from sobolevjax.spaces.sampled._neighbors import Neighbors, randomness
from sobolevjax.spaces.sampled._paths import edge_matrix
from sobolevjax.spectral._elements import laplacian
from sobolevjax.spectral._metric import Samples
from sobolevjax.spectral._nodal import SAMPLING_SPLIT, VOLUME_SPLIT, Pencil

_MOST_EDGES = 2**27
_MANY_SAMPLES = 30_000  # from here on, the noise of a surface's sparser graph averages out


class Kernel(NamedTuple):
    """A weight K(r / h), and what it amounts to in d dimensions with h = 1."""

    weight: Callable[[np.ndarray], np.ndarray]  # of (r / h)²
    log_integral: Callable[[int], float]
    time: Callable[[int], float]  # one step of the walk is the heat flow for this long
    reach: float  # beyond which the weight is left out
    neighbor_reach: float  # the r / h of the last of a given number of neighbours


def _log_ball(d: int) -> float:
    return d / 2 * math.log(math.pi) - math.lgamma(d / 2 + 1)


KERNELS = {
    "gaussian": Kernel(
        lambda s: np.exp(-s), lambda d: d / 2 * math.log(math.pi), lambda d: 1 / 4, 4, 2.2
    ),
    "indicator": Kernel(
        lambda s: (s <= 1 + 1e-5) * 1.0, _log_ball, lambda d: 1 / (2 * d + 4), 1 + 1e-5, 1
    ),
    "parabolic": Kernel(
        lambda s: np.maximum(1 - s, 0),
        lambda d: _log_ball(d) + math.log(2 / (d + 2)),
        lambda d: 1 / (2 * d + 8),
        1,
        1,
    ),
}


class GraphOptions(NamedTuple):
    """The arguments of `spectrum` that describe a graph."""

    neighbors: int | None = None
    bandwidth: Any = None
    kernel: str | None = None
    alpha: float | None = None
    normalized: bool = True

    def checked(self) -> "GraphOptions":
        """These options as plain numbers, or a `ValueError`."""
        neighbors, bandwidth, kernel, alpha, normalized = self
        if neighbors is not None:
            neighbors = as_count(neighbors, "neighbors", least=2)
        if bandwidth is not None and not (isinstance(bandwidth, str) and bandwidth == "auto"):
            bandwidth = _number(as_positive(bandwidth, "bandwidth"), "bandwidth")
        if kernel is not None and kernel not in KERNELS:
            raise ValueError(f"kernel must be one of {tuple(KERNELS)}, but is {kernel!r}")
        if (
            alpha is not None
            and not 0 <= (alpha := _number(as_array(alpha, "alpha"), "alpha")) <= 1
        ):
            raise ValueError(f"alpha must be between 0 and 1, but is {alpha:g}")
        if alpha and not normalized:
            raise ValueError("alpha normalises the weights, so it cannot go with normalized=False")
        return GraphOptions(neighbors, bandwidth, kernel, alpha, bool(normalized))


class Graph(NamedTuple):
    """Symmetric weights between distinct samples, the diagonal included, and local bandwidths."""

    weights: Any
    bandwidths: Float[np.ndarray, " n"]
    log_densities: Float[np.ndarray, " n"]  # samples per volume
    neighbors: Neighbors
    time: float | None  # as in `Kernel`, for a given bandwidth and all neighbours


def build_graph(samples: Samples, options: GraphOptions) -> Graph:
    """The graph with one bandwidth, or else with one for each sample from its neighbours."""
    neighbors, bandwidth, kernel, _, normalized = options
    bandwidth = "auto" if bandwidth is None and not normalized else bandwidth
    shape = KERNELS[kernel or ("parabolic" if bandwidth is None else "gaussian")]
    n, dim = len(samples.counts), samples.dim
    if n < 2:
        raise ValueError("x must hold at least two distinct points")
    count = neighbors or _default_neighbors(samples)
    if bandwidth == "auto" and neighbors is None:  # one bandwidth must serve sparse regions too
        count = max(count, min(round(2 * n**0.5), n // 16, 2**22 // n))
    near = _nearest(samples, count + 1)
    if bandwidth is None:
        bandwidths = _local_reach(near) / shape.neighbor_reach
    else:
        bandwidths = np.full(
            n, _global_reach(near) / shape.neighbor_reach if bandwidth == "auto" else bandwidth
        )
    whole = bandwidth is not None and neighbors is None
    while whole and count < n - 1 and near.distances[:, -1].min() < shape.reach * bandwidths[0]:
        count *= 2
        near = _nearest(samples, count + 1)
    ratios = near.distances / bandwidths[:, None]
    weights = np.where(ratios <= shape.reach, shape.weight(ratios**2), 0)
    weights = edge_matrix(Neighbors(weights, near.indices), n)
    log_balls = dim * np.log(bandwidths) + shape.log_integral(dim)
    log_densities = np.log(weights @ samples.counts) - log_balls
    time = shape.time(dim) if whole and bandwidth != "auto" else None
    return Graph(weights.maximum(weights.T.tocsr()), bandwidths, log_densities, near, time)


def graph_pencil(
    samples: Samples, options: GraphOptions, *, by_volume: bool, log_tilt: Any
) -> Pencil:
    """The Laplacian with drift ∇(2 (1 − α) log q + log_tilt), for samples of density q.

    With one bandwidth this is (I − D⁻¹W) / s, for W divided by the α-th power of its degrees on
    both sides. Unless normalised, it is D − W over the mean degree and s.
    """
    counts, dim, n = samples.counts, samples.dim, len(samples.counts)
    graph, normalized = build_graph(samples, options), options.normalized
    alpha = normalized * (1.0 if by_volume else 0.5) if options.alpha is None else options.alpha
    # The density is the degree over hᵈ, and each end of an edge gives √hᵈ to normalise the kernel.
    logs = (alpha - 0.5) * dim * np.log(graph.bandwidths) - alpha * np.log(graph.weights @ counts)
    logs += log_tilt / 2
    factors = counts * np.exp(logs - logs.max())
    mass = factors * (graph.weights @ factors)
    volume = _volume(counts, graph.log_densities, normalized=normalized)
    if not normalized:
        mass = counts * mass.sum() / counts.sum()
    factors /= graph.bandwidths
    weights = graph.weights.copy()
    weights.data *= np.repeat(factors, np.diff(weights.indptr)) * factors[weights.indices]
    time = graph.time or _measured_time(weights, graph, mass, dim, alpha)
    return Pencil(
        laplacian(weights),
        mass * time,
        samples.points,
        mass,
        samples.extend,
        volume=volume,
        dim=dim,
        tolerance=(VOLUME_SPLIT if alpha == 1 else SAMPLING_SPLIT) / n**0.5,
        residual=1e-3 if n > _MANY_SAMPLES else 1e-4,
        method="graph",
    )


def is_connected(samples: Samples) -> bool:
    """Whether a path leads from each sample to each other, from neighbour to neighbour."""
    from scipy.sparse.csgraph import connected_components

    edges = edge_matrix(samples.nearest(_default_neighbors(samples) + 1), len(samples.counts))
    return connected_components(edges, directed=False)[0] == 1


def _number(value: Any, name: str) -> float:
    if value.ndim:
        raise ValueError(f"{name} must be one number, but has shape {value.shape}")
    return float(value)


def _default_neighbors(samples: Samples) -> int:
    n = len(samples.counts)
    usual = 16 if n > _MANY_SAMPLES and samples.dim == 2 else 32
    if samples.patch > max(16, 4 * samples.dim):  # the neighbours must reach beyond the noise
        usual = max(usual, min(2 * samples.patch, 512, 2**24 // n))
    return max(min(usual, n // 8), min(4, n - 1))


def _nearest(samples: Samples, count: int) -> Neighbors:
    n = len(samples.counts)
    if n * min(count, n) > _MOST_EDGES:
        raise ValueError(
            f"the graph would have {n * min(count, n):,} edges or more, which need over "
            f"{_MOST_EDGES * 64 // 2**30} GiB; use a smaller bandwidth or fewer neighbors"
        )
    return samples.nearest(count)


def _local_reach(near: Neighbors) -> Float[np.ndarray, " n"]:
    """The distance to the last neighbour, or a little more if the first would have no weight."""
    return np.maximum(near.distances[:, -1], 1.05 * near.distances[:, 1])


def _global_reach(near: Neighbors) -> float:
    """The distance to the last neighbour of a typical sample, or more if others would be cut off."""
    few = near.distances[:, max(near.distances.shape[1] // 4, 1)]
    return max(np.median(near.distances[:, -1]), 1.05 * np.quantile(few, 0.999))


def _measured_time(weights: Any, graph: Graph, mass: np.ndarray, dim: int, alpha: float) -> float:
    """The time in which heat spreads as far as the walk does with each of many steps.

    That is Σ Wᵢⱼ rᵢⱼ² / 2d Σ mᵢ, less a part for the disorder of independent samples. The mean
    step from one is not zero, and the walk undoes twice its square, Σⱼ Wᵢⱼ² rᵢⱼ² / degree. The
    noise of the density, as far as α keeps it, slows the walk by its variance over d.
    """
    squares = edge_matrix(
        Neighbors(graph.neighbors.distances**2, graph.neighbors.indices), len(mass)
    )
    moments = weights.multiply(squares.maximum(squares.T.tocsr()))
    drifts = moments.multiply(weights).sum(axis=1) / weights.sum(axis=1)
    undone = 2 * randomness(graph.neighbors.distances, dim) * drifts.sum()
    undone *= 1 + (2 - 2 * alpha) ** 2 / dim
    return moments.sum() ** 2 / (moments.sum() + undone) / (2 * dim * mass.sum())


def _volume(counts: np.ndarray, log_densities: np.ndarray, *, normalized: bool) -> float:
    with np.errstate(over="ignore"):
        if normalized:
            return counts @ np.exp(-log_densities)
        return counts.sum() / np.average(np.exp(log_densities), weights=counts)
