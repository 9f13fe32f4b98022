"""What meshes and point clouds have in common."""

import abc
import functools
from collections.abc import Callable
from typing import NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sobolevjax.spaces.manifolds._manifold import Manifold
from sobolevjax.spaces.sampled._host import on_host, remembered
from sobolevjax.spaces.sampled._paths import Paths


class SampledManifold(Manifold):
    """A submanifold of Rᴰ that is known through data. Points have shape (D,).

    Γ(f, g) = ∇fᵀ Π ∇g, with Π the projection onto the tangent space of the nearest part of the
    data. Distances are lengths of shortest paths along the data, and have no derivative.
    """

    @property
    @abc.abstractmethod
    def description(self) -> tuple[Callable[..., Paths], tuple[int, ...], tuple[Array, ...]]:
        """How to build the structures on the host: `build(*options, *tables)`.

        The first table holds the coordinates of the data.
        """

    @property
    def point_shape(self) -> tuple[int, ...]:
        return self.description[2][0].shape[1:]

    def frame(self, x: Array) -> Float[Array, "D dim"]:
        """Orthonormal tangent vectors at the point `x`, as columns."""
        return self.ask(_frames, (jax.ShapeDtypeStruct((len(x), self.dim), x.dtype),), x)[0]

    def from_frame(self, x: Array, z: Array) -> Array:
        frame = self.frame(x)
        return frame @ (z @ frame)

    def to_frame(self, x: Array, v: Array) -> Array:
        return self.from_frame(x, v)

    def tangent_part(self, x: Array, v: Array) -> Array:
        return self.from_frame(x, v)

    def localize(self, f: Callable, x: Array) -> tuple[Callable, Float[Array, " dim"]]:
        frame = self.frame(x)
        return lambda z: f(x + jnp.sum(frame * z, axis=1)), jnp.zeros(self.dim, x.dtype)

    def components(self, x: Array, v: Array) -> Float[Array, " dim"]:
        return jnp.sum(self.frame(x) * v[:, None], axis=0)

    def squared_distance(self, x: Array, y: Array) -> Float[Array, ""]:
        return (
            _constant(self.ask(_paired, (jax.ShapeDtypeStruct((), x.dtype),), x, y)[0], x, y) ** 2
        )

    def acceleration(self, x: Array, v: Array) -> NoReturn:
        raise ValueError(
            f"{type(self).__name__} has no geodesic equation, and so no exp, log or pointwise "
            "Laplacian. Use spectrum for its Laplacian, or describe the shape as a LevelSet"
        )

    def exponential(self, x: Array, v: Array) -> NoReturn:
        self.acceleration(x, v)

    def logarithm(self, x: Array, y: Array) -> NoReturn:
        self.acceleration(x, y)

    def ask(self, question: Callable, shapes: tuple, *points: Array) -> tuple[Array, ...]:
        """`question(structures, *points)`, answered on the host as in `on_host`."""
        build, options, tables = self.description
        answer = functools.partial(_answer, question, build, options, len(tables))
        return on_host(answer, shapes, tables, *points)

    def _gradient(self, f: Callable, x: Array) -> Array:
        return self.differential(f, x) @ self.frame(x).T

    def _distances(self, xs: Array, ys: Array) -> Float[Array, "N M"]:
        shape = jax.ShapeDtypeStruct((len(xs), len(ys)), xs.dtype)
        build, options, tables = self.description
        answer = functools.partial(_answer, _pairwise, build, options, len(tables))
        arguments = jax.lax.stop_gradient((*tables, xs, ys))
        return _constant(
            jax.pure_callback(answer, shape, *arguments, vmap_method="sequential"), xs, ys
        )


def _answer(
    question: Callable, build: Callable, options: tuple, count: int, *arrays: Array
) -> tuple:
    return question(remembered(build, *options, *arrays[:count]), *map(np.asarray, arrays[count:]))


def _frames(paths: Paths, x: np.ndarray) -> tuple:
    return (paths.frames_at(x),)


def _paired(paths: Paths, x: np.ndarray, y: np.ndarray) -> tuple:
    return (paths.paired(x, y),)


def _pairwise(paths: Paths, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    return paths.pairwise(xs, ys)


@jax.custom_jvp
def _constant(distance: Array, x: Array, y: Array) -> Array:
    return distance


@_constant.defjvp
def _refuse_derivative(_primals: tuple, _tangents: tuple) -> NoReturn:
    raise ValueError("distances on a Mesh or PointCloud are shortest paths, with no derivative")
