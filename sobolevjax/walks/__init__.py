"""Random walks on manifolds: chains that sample them, Brownian motion, and their theory."""

from sobolevjax.walks._chain import Chain
from sobolevjax.walks._runs import ball, brownian, metropolis
from sobolevjax.walks._spectrum import spectrum
from sobolevjax.walks._theory import from_laplacian, mixing_time, symbol, to_laplacian, weyl_count
from sobolevjax.walks._walk import Walk

__all__ = [
    "Chain",
    "Walk",
    "ball",
    "brownian",
    "from_laplacian",
    "metropolis",
    "mixing_time",
    "spectrum",
    "symbol",
    "to_laplacian",
    "weyl_count",
]
