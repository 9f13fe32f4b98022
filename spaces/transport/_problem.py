"""Transport problems: a way to solve one pair, and the cost's derivatives at the solution."""

import abc

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from sobolevjax.spaces.measures._measure import Measure
from sobolevjax.spaces.transport._costs import GroundCost, PowerCost
from sobolevjax.spaces.transport._exact import solve_exactly
from sobolevjax.spaces.transport._hellinger import solve_hellinger
from sobolevjax.spaces.transport._solution import Solution


class Problem(eqx.Module):
    """A space's cost together with the method chosen for it."""

    ground: eqx.AbstractVar[GroundCost]

    @abc.abstractmethod
    def solve(self, mu: Measure, nu: Measure, valid: Array) -> Solution:
        """Solve one pair. If it is not `valid`, the result is arbitrary."""

    @abc.abstractmethod
    def dual_value(self, weights: Array, potential: Array) -> Float[Array, ""]:
        """One measure's term in the dual objective."""

    def envelope(self, solution: Solution, mu: Measure, nu: Measure) -> Float[Array, ""]:
        """A function with the optimal cost's first derivatives, by the envelope theorem."""
        return (
            self.dual_value(mu.weights, solution.f)
            + self.dual_value(nu.weights, solution.g)
            + solution.coupling.moving_cost(mu, nu, self.ground)
        )


class WassersteinProblem(Problem):
    """min ∫ dᵖ dγ over the couplings γ of two probability measures."""

    ground: PowerCost

    def solve(self, mu: Measure, nu: Measure, valid: Array) -> Solution:
        return solve_exactly(self.ground, mu, nu, valid)

    def dual_value(self, weights: Array, potential: Array) -> Float[Array, ""]:
        # Dividing by the mass removes the potentials' free constant from the derivative.
        return jnp.sum(weights * potential) / jnp.sum(weights)


class HellingerProblem(Problem):
    """∫ (√μ − √ν)²."""

    ground: GroundCost

    def solve(self, mu: Measure, nu: Measure, valid: Array) -> Solution:
        return solve_hellinger(mu, nu)

    def dual_value(self, weights: Array, potential: Array) -> Float[Array, ""]:
        return jnp.sum(weights * potential)
