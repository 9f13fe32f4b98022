"""Whether chains have mixed, by ArviZ's rank-normalised statistics."""

import numpy as np
from jaxtyping import ArrayLike


def rhat(values: ArrayLike) -> np.ndarray:
    """Split R-hat of `values` (draws, chains, ...), or NaN where they are all equal."""
    from arviz_stats.base import array_stats

    with np.errstate(divide="ignore", invalid="ignore"):
        return array_stats.rhat(np.asarray(values, np.float64), chain_axis=1, draw_axis=0)


def effective_sample_size(values: ArrayLike) -> np.ndarray:
    """The bulk effective sample size of `values` (draws, chains, ...), over all chains."""
    from arviz_stats.base import array_stats

    return array_stats.ess(np.asarray(values, np.float64), chain_axis=1, draw_axis=0)
