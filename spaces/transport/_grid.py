"""Supports that are products of one set of coordinates for each axis."""

import math
from typing import Any

import numpy as np


def grid_shape(points: np.ndarray) -> tuple[int, ...] | None:
    """The shape of the grid that `points` (m, d) list in ascending row-major order, if they do."""
    # The first coordinate changes after one slice of the grid, the second after one row, and so on.
    strides = [len(points)]
    for column in points.T:
        strides.append(int(np.argmax(column[: strides[-1]] != column[0])) or strides[-1])
    shape = tuple(outer // inner for outer, inner in zip(strides, strides[1:], strict=False))
    return shape if math.prod(shape) == len(points) and is_grid(points, shape) else None


def grid_axes(points: Any, shape: tuple[int, ...]) -> list:
    """The coordinates along each axis of a grid."""
    strides = [math.prod(shape[k + 1 :]) for k in range(len(shape))]
    return [points[: shape[k] * stride : stride, k] for k, stride in enumerate(strides)]


def is_grid(points: Any, shape: tuple[int, ...]) -> Any:
    """Whether `points`, in NumPy or JAX, are an ascending grid of the given shape."""
    xp, axes = points.__array_namespace__(), grid_axes(points, shape)
    product = xp.stack(xp.meshgrid(*axes, indexing="ij"), axis=-1).reshape(points.shape)
    steps = xp.concatenate([xp.diff(axis) for axis in axes])
    return xp.all(product == points) & xp.all(steps > 0)
