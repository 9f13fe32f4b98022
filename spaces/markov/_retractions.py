"""Steps that solve no differential equation, with what Metropolis' rule needs to correct them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sobolevjax.spaces.manifolds._elementary import dot
from sobolevjax.spaces.manifolds._level_set import LevelSet
from sobolevjax.spaces.manifolds._manifold import Manifold
from sobolevjax.spaces.markov import _geometry as geometry
from sobolevjax.spaces.markov._rays import endpoint, is_integrated, settled

_NEWTON_STEPS = 6
_NEWTON_TOLERANCE = 1e-3  # of the last correction, in step lengths; the error is about its square


class Retraction(NamedTuple):
    point: Array
    squared_return: Float[Array, ""]  # the length of the step that leads back; infinite if none
    log_ratio: Float[Array, ""]  # of the densities of the two steps, with respect to the volume


def retract(manifold: Manifold, x: Array, z: Array) -> Retraction:
    """A point that agrees to first order with exp at `x` of the vector with components `z`."""
    points, returns, ratios = zip(*geometry.by_factor(_retract, manifold, x, z), strict=True)
    return Retraction(geometry.join(points), jnp.asarray(sum(returns)), jnp.asarray(sum(ratios)))


def _retract(factor: Manifold, x: Array, z: Array) -> Retraction:
    if isinstance(factor, LevelSet):
        return _project_step(factor, x, z)
    if is_integrated(factor) and factor.dim == x.size:
        return _coordinate_step(factor, x, z)
    return Retraction(endpoint(factor, x, z), dot(z, z), jnp.zeros((), x.dtype))


def _coordinate_step(factor: Manifold, x: Array, z: Array) -> Retraction:
    """A straight step in coordinates. Target and proposal each contribute one √det g."""
    v = factor.from_frame(x, z)
    back = factor.to_frame(x + v, v)
    log_ratio = 2 * (factor._log_volume(x + v) - factor._log_volume(x))
    return Retraction(settled(factor, x + v), dot(back, back), log_ratio)


def _project_step(factor: LevelSet, x: Array, v: Array) -> Retraction:
    """A tangent step, and a return to the level set along the normals of `x`.

    The Jacobians of the two directions are equal, so it is enough that the reverse step finds `x`
    (the method of Zappa, Holmes-Cerfon and Goodman).
    """
    noise = 16 * jnp.finfo(x.dtype).eps
    tolerance = _NEWTON_TOLERANCE**2 * dot(v, v) + noise**2 * dot(x, x)
    y, correction = _solve_along_normals(factor, x, v)
    back = factor.from_frame(y, x - y)
    again, last = _solve_along_normals(factor, y, back)
    reversible = jnp.maximum(jnp.maximum(correction, last), dot(again - x, again - x)) <= tolerance
    return Retraction(y, jnp.where(reversible, dot(back, back), jnp.inf), jnp.zeros((), x.dtype))


def _solve_along_normals(factor: LevelSet, x: Array, v: Array) -> tuple[Array, Array]:
    """Newton's method from x + v, and the squared length of its last correction."""
    normals = jax.jacrev(factor._values)(x)

    def improve(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        y = state[0]
        values, slope = jax.linearize(factor._values, y)
        if len(normals) == 1:
            change = normals[0] * (values / slope(normals[0]))
        else:
            change = jnp.linalg.solve(jax.vmap(slope)(normals).T, values) @ normals
        return y - change, dot(change, change)

    return jax.lax.fori_loop(0, _NEWTON_STEPS, improve, (x + v, jnp.zeros((), x.dtype)))
