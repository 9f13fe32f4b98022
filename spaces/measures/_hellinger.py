"""Hellinger space."""

from jaxtyping import Array, Float

from sobolevjax.spaces.manifolds._manifold import Manifold
from sobolevjax.spaces.measures._measure import Measure
from sobolevjax.spaces.measures._measure_space import MeasureSpace


class Hellinger(MeasureSpace):
    """Finite measures on `base`, with He(μ, ν)² = ∫ (√μ − √ν)².

    Γ(u, u) = 4 ∫ (δu)² dμ. Example 2.4 of Fornasier and Sodini omits the 4.
    """

    base: Manifold

    @property
    def rates(self) -> tuple[None, float]:
        return None, 2.0

    def distance(self, x: Measure, y: Measure) -> Float[Array, "*N"]:
        raise NotImplementedError

    def pairwise(self, xs: Measure, ys: Measure | None = None) -> Float[Array, "N M"]:
        raise NotImplementedError
