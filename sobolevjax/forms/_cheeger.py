"""The Cheeger energy in place of the pre-Cheeger one (Fornasier and Sodini, §3.2)."""

from typing import Any

import equinox as eqx

from sobolevjax.spaces._compile import Module


class Cheeger(Module):
    """How to turn Γ into the field of the Cheeger energy."""

    epsilon: float = eqx.field(static=True)
    tangents: bool = eqx.field(static=True)
    dim: int | None = eqx.field(static=True)
    points: Any
