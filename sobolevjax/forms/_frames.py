"""Fields below Γ, given by a frame at each sample.

A frame is a matrix E (r, m) in the coordinates of `localize`, or a number that stands for that
multiple of the identity, or None for the identity. It turns Γ(f, g) into (Eᵀ∇f) · (Eᵀ∇g), which is
positive semidefinite whatever E is.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sobolevjax.bases._basis import as_row, localize
from sobolevjax.spaces import Space


def localize_along(
    basis: Callable, space: Space, x: Any, frame: Array | None
) -> tuple[Callable, Array]:
    """`localize`, in the coordinates along `frame`."""
    local, origin = localize(basis, space, x)
    if frame is None:
        return local, origin
    frame = frame.astype(origin.dtype)
    start = jnp.zeros(frame.shape[1] if frame.ndim else origin.size, origin.dtype)
    return lambda z: local(origin + jnp.dot(frame, z)), start


def slopes_along(basis: Callable, space: Space, x: Any, frame: Array | None) -> Float[Array, "m n"]:
    """The derivatives of `basis` at one point along the columns of `frame`."""
    return jacobian(*localize_along(basis, space, x, frame)).T


def jacobian(function: Callable, z: Float[Array, " r"]) -> Float[Array, "n r"]:
    def row(z: Array) -> Array:
        return as_row(function(z), z.dtype)

    return (jax.jacrev if jax.eval_shape(row, z).size < z.size else jax.jacfwd)(row)(z)
