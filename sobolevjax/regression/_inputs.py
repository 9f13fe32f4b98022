"""Validation of the arguments that only `fit` takes."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from sobolevjax.regression._selection import FOLDS
from sobolevjax.spaces._checks import as_array, as_nonnegative, is_traced, require


def as_labels(y: Any, count: int) -> Array:
    y = as_array(y, "y")
    if y.shape[:1] != (count,) or y.size == 0:
        raise ValueError(f"y has shape {y.shape}, but must have one row for each of {count} points")
    return y


def as_scalar(value: Array, name: str) -> Array:
    if value.ndim:
        raise ValueError(f"{name} must be one number, but has shape {value.shape}")
    return value


def as_penalties(lam: Any, ridge: Any) -> tuple[Array | None, Array | None]:
    """λ and the ridge, with None for what is to be chosen."""
    if lam is None:
        return None, None if ridge is None else as_scalar(as_nonnegative(ridge, "ridge"), "ridge")
    lam = as_nonnegative(lam, "lam")
    ridge = as_nonnegative(0 if ridge is None else ridge, "ridge")
    shapes = {lam.shape, ridge.shape} - {()}
    if len(shapes) > 1 or any(len(shape) > 1 or shape == (0,) for shape in shapes):
        raise ValueError(
            "lam and ridge must be numbers or vectors of one length, but have shapes "
            f"{lam.shape} and {ridge.shape}"
        )
    return lam, ridge


def as_folds(groups: Any, weights: Array | None, count: int) -> Int[Array, " N"]:
    """The fold of each sample: groups are dealt out in turn, in the order of their labels."""
    groups = jnp.asarray(groups) if is_traced(groups) else np.asarray(groups)
    if groups.shape != (count,):
        raise ValueError(f"groups has shape {groups.shape}, but x has {count} points")
    if is_traced(groups):
        return jnp.unique(groups, return_inverse=True, size=count)[1] % FOLDS
    require(groups == groups, "groups", "is missing")
    folds = (
        np.unique(groups.astype(str) if groups.dtype == object else groups, return_inverse=True)[1]
        % FOLDS
    )
    weighted = folds if weights is None or is_traced(weights) else folds[np.asarray(weights) > 0]
    if np.ptp(weighted) == 0:
        raise ValueError("groups must name at least two groups, so that one can be left out")
    return jnp.asarray(folds)
