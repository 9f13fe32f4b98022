"""Transport on a line, where the monotone plan is optimal for every convex cost."""

from typing import TypeVar

import numpy as np
from jaxtyping import Array

_A = TypeVar("_A", np.ndarray, Array)


def staircase(a: _A, b: _A) -> tuple[_A, _A, _A]:
    """The monotone plan between sorted atoms with weights `a` and `b`, each of mass 1.

    Returns its rows, columns and masses. The m + n − 1 entries form a path from the first pair of
    atoms to the last, on which each step advances one index. Serves NumPy and JAX arrays.
    """
    xp = a.__array_namespace__()
    first, second = xp.cumsum(a), xp.cumsum(b)
    levels = xp.concatenate([first[:-1] / first[-1], second[:-1] / second[-1]])
    order = xp.argsort(levels, stable=True)
    rows = xp.pad(xp.cumsum(order < len(a) - 1), (1, 0))
    return rows, xp.arange(len(rows)) - rows, xp.diff(levels[order], prepend=0.0, append=1.0)
