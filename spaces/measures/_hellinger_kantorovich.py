"""Hellinger–Kantorovich space."""

from jaxtyping import Array, ArrayLike, Float

from sobolevjax.spaces._checks import as_positive
from sobolevjax.spaces.manifolds._manifold import Manifold
from sobolevjax.spaces.measures._measure import Measure
from sobolevjax.spaces.measures._measure_space import MeasureSpace


class HellingerKantorovich(MeasureSpace):
    """Finite measures on `base`, between which mass is both moved and created.

    With δ = `scale`, no mass moves further than πδ/2, and Γ(u, u) = δ² ∫ |∇δu|² dμ + 4 ∫ (δu)² dμ
    (Fornasier and Sodini, Example 2.6, for the ground distance d/δ).
    """

    base: Manifold
    scale: Float[Array, ""]

    def __init__(self, base: Manifold, scale: ArrayLike = 1.0) -> None:
        self.base = base
        self.scale = as_positive(scale, "scale")

    @property
    def rates(self) -> tuple[Array, float]:
        return self.scale, 2.0

    def distance(self, x: Measure, y: Measure) -> Float[Array, "*N"]:
        raise NotImplementedError

    def pairwise(self, xs: Measure, ys: Measure | None = None) -> Float[Array, "N M"]:
        raise NotImplementedError
