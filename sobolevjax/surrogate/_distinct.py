"""Leaving out copies, which waste solves and would vouch for each other when errors are judged."""

import numpy as np

from sobolevjax.spaces import Manifold, Measure
from sobolevjax.surrogate._quantiles import Quantiles, feature_table

_NEIGHBORS, _NEAR = 16, 0.1  # a copy is that share of the usual distance to that neighbour away
_ROUNDING = 1e-3  # of the spread of the features


def distinct(base: Manifold, measures: Measure) -> np.ndarray:
    """Which measures of a batch to keep, so that no two are nearly equal at unit mass."""
    from sklearn.neighbors import NearestNeighbors

    table = feature_table(Quantiles.for_measures(base, measures), measures).astype(float)
    table -= table.mean(axis=0)
    search = NearestNeighbors(algorithm="brute").fit(table)
    reach = search.kneighbors(n_neighbors=min(_NEIGHBORS, len(table) - 1))[0]
    radius = max(_NEAR * np.median(reach[:, -1]), _ROUNDING * np.sqrt(table.var(axis=0).sum()))
    kept = np.ones(len(table), bool)
    crowded = np.flatnonzero(reach[:, 0] <= radius)
    if len(crowded):
        for i, near in zip(
            crowded, search.radius_neighbors(table[crowded], radius, False), strict=True
        ):
            kept[near[near > i]] &= not kept[i]
    return kept
