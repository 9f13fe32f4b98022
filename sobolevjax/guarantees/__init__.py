"""What samples guarantee: the stability of the forms, error bounds, and which points to label."""

from sobolevjax.guarantees._bounds import ErrorBound, paper_bound, sharp_bound
from sobolevjax.guarantees._certificate import Certificate
from sobolevjax.guarantees._certify import certify
from sobolevjax.guarantees._constants import Constants, christoffel, constants
from sobolevjax.guarantees._projection import Projection, project
from sobolevjax.guarantees._sampling import Selection, christoffel_sample
from sobolevjax.guarantees._splitting import Split, split_fit
from sobolevjax.guarantees._stability import (
    Deviations,
    chernoff_constant,
    deviations,
    enough_samples,
    least_samples,
    tail_bounds,
)

__all__ = [
    "Certificate",
    "Constants",
    "Deviations",
    "ErrorBound",
    "Projection",
    "Selection",
    "Split",
    "certify",
    "chernoff_constant",
    "christoffel",
    "christoffel_sample",
    "constants",
    "deviations",
    "enough_samples",
    "least_samples",
    "paper_bound",
    "project",
    "sharp_bound",
    "split_fit",
    "tail_bounds",
]
