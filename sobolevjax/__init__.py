"""Learn functions on manifolds and on spaces of measures."""

from sobolevjax import bases, forms, spaces
from sobolevjax.forms import Forms, assemble, design_matrix, orthogonalize
from sobolevjax.regression import Fit, fit

__all__ = [
    "Fit",
    "Forms",
    "assemble",
    "bases",
    "design_matrix",
    "fit",
    "forms",
    "orthogonalize",
    "spaces",
]
