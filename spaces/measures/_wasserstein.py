"""Wasserstein space."""

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from sobolevjax.spaces._checks import require
from sobolevjax.spaces.manifolds._manifold import Manifold
from sobolevjax.spaces.measures._measure import Measure
from sobolevjax.spaces.measures._measure_space import MeasureSpace

_MASS_TOLERANCE = 1e-4


class Wasserstein(MeasureSpace):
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

    def distance(self, x: Measure, y: Measure) -> Float[Array, "*N"]:
        raise NotImplementedError

    def pairwise(self, xs: Measure, ys: Measure | None = None) -> Float[Array, "N M"]:
        raise NotImplementedError
