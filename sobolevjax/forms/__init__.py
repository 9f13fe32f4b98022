"""The mass and stiffness forms of a basis: their assembly, and the algebra on them."""

from sobolevjax.forms._assembly import assemble, design_matrix
from sobolevjax.forms._cheeger import Cheeger
from sobolevjax.forms._forms import Eigenpairs, Forms
from sobolevjax.forms._orthogonal import OrthogonalBasis, orthogonalize

__all__ = [
    "Cheeger",
    "Eigenpairs",
    "Forms",
    "OrthogonalBasis",
    "assemble",
    "design_matrix",
    "orthogonalize",
]
