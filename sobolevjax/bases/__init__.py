"""Subspaces Vₙ. A basis is any function from one point to Rⁿ; these have structure."""

from sobolevjax.bases._basis import Basis, Composition, Concatenation, Constant, Linear
from sobolevjax.bases._default import default
from sobolevjax.bases._fourier import Fourier
from sobolevjax.bases._harmonics import SphericalHarmonics
from sobolevjax.bases._polynomial import Polynomial
from sobolevjax.bases._radial import Radial
from sobolevjax.bases._ridge import Ridge

__all__ = [
    "Basis",
    "Composition",
    "Concatenation",
    "Constant",
    "Fourier",
    "Linear",
    "Polynomial",
    "Radial",
    "Ridge",
    "SphericalHarmonics",
    "default",
]
