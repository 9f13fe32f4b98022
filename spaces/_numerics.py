"""Elementary functions that stay finite, with finite derivatives, at zero."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike


def safe_sqrt(x: Array) -> Array:
    """√x, with value and derivative 0 where x ≤ 0. NaN stays NaN."""
    vanishes = x <= 0
    return jnp.where(vanishes, 0, jnp.sqrt(jnp.where(vanishes, 1, x)))


def safe_divide(x: ArrayLike, y: Array) -> Array:
    """x / y, with value and derivative 0 where y = 0."""
    vanishes = y == 0
    return jnp.where(vanishes, 0, x / jnp.where(vanishes, 1, y))


def safe_norm(x: Array) -> Array:
    """The Euclidean norm of all entries, with derivative 0 at the origin."""
    return safe_sqrt(jnp.sum(x * x))
