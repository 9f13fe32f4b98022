"""Spaces whose points are arrays."""

import abc
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from sobolevjax.spaces import _batches as batches
from sobolevjax.spaces._checks import as_array, is_traced
from sobolevjax.spaces._compile import compiled
from sobolevjax.spaces._numerics import safe_sqrt
from sobolevjax.spaces._space import Space


class Manifold(Space):
    """A Riemannian manifold whose points and tangent vectors are arrays of one shape.

    A subclass gives `point_shape`, `from_frame` and `squared_distance`, each for single points.
    """

    @property
    @abc.abstractmethod
    def point_shape(self) -> tuple[int, ...]:
        """The shape of one point."""

    @abc.abstractmethod
    def from_frame(self, x: Array, z: Array) -> Array:
        """The tangent vector at `x` with orthonormal components `z`, an array shaped like `x`.

        This is a linear map E for which EEᵀ is the inverse metric. On a submanifold of Euclidean
        space, the projection onto the tangent space will do.
        """

    @abc.abstractmethod
    def squared_distance(self, x: Array, y: Array) -> Float[Array, ""]:
        """d(x, y)² for two single points."""

    def to_frame(self, x: Array, v: Array) -> Array:
        """The shortest `z` for which `from_frame(x, z)` is the tangent vector `v`."""
        frame = jax.jacfwd(lambda z: self.from_frame(x, z))(v).reshape(v.size, v.size)
        return (jnp.linalg.pinv(frame) @ v.ravel()).reshape(v.shape)

    def embed(self, x: Array) -> Float[Array, " k"]:
        """A smooth, injective map to Rᵏ, on which default bases are built."""
        return x.ravel()

    def check(self, points: np.ndarray, name: str) -> None:
        """Raise `ValueError` if one of `points`, with any leading axes, is off the manifold."""

    def as_points(self, x: Any, name: str) -> Array:
        x = self._as_arrays(x, name)
        if not is_traced(x, self):
            self.check(np.asarray(x), name)
        return x

    def is_batch(self, x: Array) -> bool:
        return x.ndim > len(self.point_shape)

    def as_batch(self, x: Any, name: str) -> Array:
        x = as_array(x, name)
        return super().as_batch(x[:, None] if self.point_shape == (1,) and x.ndim == 1 else x, name)

    def as_tangents(self, v: Any, x: Array, name: str, outputs: tuple[int, ...] = ()) -> Array:
        v = as_array(v, name)
        shape = (len(x), *outputs, *self.point_shape)
        if v.shape != shape and (*v.shape, 1) != shape:
            raise ValueError(f"{name} has shape {v.shape}, but the tangent vectors need {shape}")
        return v.reshape(shape)

    def localize(self, f: Callable, x: Array) -> tuple[Callable, Float[Array, " r"]]:
        return lambda z: f(x + self.from_frame(x, z.reshape(x.shape))), jnp.zeros(x.size, x.dtype)

    def components(self, x: Array, v: Array) -> Float[Array, " r"]:
        return self.to_frame(x, v).ravel()

    def gradient(self, f: Callable, x: ArrayLike) -> Array:
        x = self.as_point(x, "x")
        differential = self.differential(f, x)
        vectors = jax.vmap(self.from_frame, (None, 0))(x, differential.reshape(-1, *x.shape))
        return vectors.reshape(*differential.shape[:-1], *x.shape)

    def distance(self, x: ArrayLike, y: ArrayLike) -> Float[Array, "*N"]:
        return self._broadcast(_distance, x=self.as_points(x, "x"), y=self.as_points(y, "y"))

    def pairwise(self, xs: ArrayLike, ys: ArrayLike | None = None) -> Float[Array, "N M"]:
        xs = self.as_batch(xs, "xs")
        return _pairwise(self, xs, xs if ys is None else self.as_batch(ys, "ys"))

    def _as_arrays(self, x: Any, name: str) -> Array:
        """`x` with the shape of one point or of a batch. On a line, numbers are points."""
        x = as_array(x, name)
        shape = self.point_shape
        if shape == (1,) and x.ndim < 2 and x.shape != shape:
            return x[..., None]
        if shape not in (x.shape, x.shape[1:]):
            raise ValueError(
                f"{name} has shape {x.shape}, but a point of {type(self).__name__} has shape "
                f"{shape}, and a batch has one more axis in front"
            )
        return x

    def _broadcast(self, function: Callable, **arrays: Array) -> Array:
        """`function(self, *arrays)` on single points and batches, row by row."""
        lengths = {name: len(a) for name, a in arrays.items() if self.is_batch(a) and len(a) != 1}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"batches must be of equal length to be paired, but are {lengths}")
        return _vectorized(function, self, *arrays.values())


def _distance(manifold: Manifold, x: Array, y: Array) -> Array:
    return safe_sqrt(manifold.squared_distance(x, y))


@compiled
def _vectorized(function: Callable, manifold: Manifold, *arrays: Array) -> Array:
    if not any(map(manifold.is_batch, arrays)):
        return function(manifold, *arrays)
    return jax.vmap(lambda *rows: function(manifold, *rows))(*jnp.broadcast_arrays(*arrays))


@compiled
def _pairwise(manifold: Manifold, xs: Array, ys: Array) -> Array:
    def row(x: Array) -> Array:
        return jax.vmap(lambda y: _distance(manifold, x, y))(ys)

    return batches.map_chunks(row, xs, batches.chunk_rows(ys.size))
