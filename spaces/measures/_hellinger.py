"""Hellinger space."""

from typing import ClassVar

from jaxtyping import Array, Bool

from sobolevjax.spaces.manifolds._manifold import Manifold
from sobolevjax.spaces.measures._measure import Measure
from sobolevjax.spaces.measures._transport_space import Solver, TransportSpace
from sobolevjax.spaces.transport._costs import PowerCost
from sobolevjax.spaces.transport._problem import HellingerProblem


class Hellinger(TransportSpace):
    """Finite measures on `base`, with He(μ, ν)² = ∫ (√μ − √ν)².

    Γ(u, u) = 4 ∫ (δu)² dμ. Example 2.4 of Fornasier and Sodini omits the 4.
    """

    base: Manifold
    p: ClassVar[int] = 2

    @property
    def rates(self) -> tuple[None, float]:
        return None, 2.0

    def _problem(self, mu: Measure, nu: Measure, solver: Solver | None) -> HellingerProblem:
        return HellingerProblem(PowerCost(self.base, self.p))

    def _admits(self, mass: Array) -> Bool[Array, ""]:
        return mass >= 0
