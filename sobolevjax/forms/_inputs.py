"""Validation of samples, weights and bases."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from sobolevjax.bases._basis import size
from sobolevjax.bases._indices import require_size
from sobolevjax.bases._scales import subsample
from sobolevjax.spaces import Euclidean, Space
from sobolevjax.spaces import _batches as batches
from sobolevjax.spaces._checks import as_nonnegative, is_traced, require
from sobolevjax.spaces._compile import compiled


def as_data(space: Space, x: Any, name: str) -> Any:
    """A non-empty batch of points of `space`."""
    if not isinstance(space, Space):
        raise ValueError(
            f"space must be a space, such as spaces.Euclidean(2), but is {space!r:.60}"
        )
    batch = space.as_batch(x, name)
    if batches.length(batch) == 0:
        raise ValueError(f"{name} has no points")
    if isinstance(space, Euclidean) and not isinstance(x, jax.Array) and not is_traced(x, batch):
        _require_resolved(np.asarray(x, float).reshape(batch.shape), batch.dtype, name)
    return batch


def _require_resolved(x: np.ndarray, dtype: np.dtype, name: str) -> None:
    """Refuse coordinates, such as timestamps, whose differences rounding would wipe out."""
    x = x[subsample(len(x), 4096)]
    spread, size = np.ptp(x, axis=0), np.abs(x).max(axis=0)
    lost = np.abs(x - x.astype(dtype)).max(axis=0) > spread / 100
    cause = f"varies by only {{}}, too little for {dtype} at its size; subtract its mean"
    require(~lost | (spread <= 1e-12 * size), f"column {name}.T", cause, spread)


def as_weights(weights: Any, count: int) -> Array | None:
    if weights is None:
        return None
    weights = as_nonnegative(weights, "weights")
    if weights.shape != (count,):
        raise ValueError(f"weights has shape {weights.shape}, but x has {count} points")
    if not is_traced(weights) and not np.asarray(weights).any():
        raise ValueError("weights are all zero")
    return weights


def check_basis(basis: Callable, x: Any) -> int:
    """The number of functions in `basis`, after checking that they can be used on the batch `x`."""
    n = _size(basis, batches.map_arrays(lambda a: np.zeros(a.shape[1:], a.dtype), x))
    require_size(n)
    return n


@compiled
def _size(basis: Callable, point: Any) -> int:
    return size(basis, point)


def explain_non_finite(space: Space, basis: Callable, **samples: Any) -> None:
    """Raise an error that names the first point at which `basis` or its gradient is not finite."""
    checks = {
        "basis": basis,
        "the gradient of basis": lambda x: space.differential(
            lambda x: jnp.sum(jnp.asarray(basis(x))), x
        ),
    }
    for name, x in samples.items():
        for what, function in checks.items() if x is not None else ():
            finite = batches.evaluate(
                lambda x, f=function: jnp.isfinite(jnp.asarray(f(x))).all(), x
            )
            require(finite, name, f"is a point at which {what} is not finite")
