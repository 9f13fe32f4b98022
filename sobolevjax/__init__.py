"""Learn functions on manifolds and on spaces of measures."""

from sobolevjax import bases, forms, guarantees, neural, spaces, spectral, surrogate, walks
from sobolevjax.forms import Forms, assemble, design_matrix, orthogonalize
from sobolevjax.guarantees import certify
from sobolevjax.regression import Fit, fit
from sobolevjax.spectral import Spectrum, spectrum
from sobolevjax.storage import load, save

__all__ = [
    "Fit",
    "Forms",
    "Spectrum",
    "assemble",
    "bases",
    "certify",
    "design_matrix",
    "fit",
    "forms",
    "guarantees",
    "load",
    "neural",
    "orthogonalize",
    "save",
    "spaces",
    "spectral",
    "spectrum",
    "surrogate",
    "walks",
]
