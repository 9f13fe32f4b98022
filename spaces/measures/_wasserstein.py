"""Wasserstein space."""

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool

from sobolevjax.spaces._checks import require
from sobolevjax.spaces.manifolds._manifold import Manifold
from sobolevjax.spaces.measures._measure import Measure
from sobolevjax.spaces.measures._transport_space import Solver, TransportSpace
from sobolevjax.spaces.transport._costs import PowerCost
from sobolevjax.spaces.transport._problem import WassersteinProblem

_MASS_TOLERANCE = 1e-4


class Wasserstein(TransportSpace):
    """Probability measures on `base`, with W_p(μ, ν)ᵖ = min ∫ d(x, y)ᵖ dγ over couplings γ.

    Γ(u, u) = ∫ |∇δu|² dμ (Fornasier and Sodini, Example 2.5). W₁ has no bilinear Γ, so `p=1`
    changes the distance and keeps the Γ of W₂.
    """

    base: Manifold
    p: int = eqx.field(static=True, default=2)

    @property
    def rates(self) -> tuple[float, None]:
        return 1.0, None

    def check(self, mu: Measure, name: str) -> None:
        mass = np.asarray(mu.mass)
        cause = "has mass {}, but Wasserstein space holds probability measures; use .normalized()"
        require(np.abs(mass - 1) <= _MASS_TOLERANCE, name, cause, mass)

    def _problem(self, mu: Measure, nu: Measure, solver: Solver | None) -> WassersteinProblem:
        return WassersteinProblem(PowerCost(self.base, self.p))

    def _admits(self, mass: Array) -> Bool[Array, ""]:
        return abs(mass - 1) <= _MASS_TOLERANCE
