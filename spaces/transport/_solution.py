"""What a solver returns for one pair of measures."""

import abc

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from sobolevjax.spaces.measures._measure import Measure
from sobolevjax.spaces.transport._costs import GroundCost


class Coupling(eqx.Module):
    """A transport plan γ between two measures, stored in less than quadratic memory."""

    @abc.abstractmethod
    def dense(self, mu: Measure, nu: Measure) -> Float[Array, "m n"]:
        """γ as a matrix."""

    @abc.abstractmethod
    def moving_cost(self, mu: Measure, nu: Measure, ground: GroundCost) -> Float[Array, ""]:
        """Σ γᵢⱼ c(xᵢ, yⱼ), to be differentiated in the points and in `ground` with γ held fixed."""


class Solution(eqx.Module):
    """Bounds on the optimal cost, with the dual pair (f, g) and the plan that prove them."""

    lower: Float[Array, ""]
    upper: Float[Array, ""]
    f: Float[Array, " m"]
    g: Float[Array, " n"]
    coupling: Coupling
    status: Int[Array, ""]


def widened(lower: Array, upper: Array) -> tuple[Array, Array]:
    """A bracket moved outwards by the rounding error of its last few operations."""
    slack = 4 * jnp.finfo(upper.dtype).eps
    return jnp.clip(lower, 0, upper) * (1 - slack), upper * (1 + slack)
