"""Pictures of measures, functions and results, in matplotlib.

Each function draws on the axes `ax`, or on those of a new figure, and returns them.
"""

from sobolevjax.plot._fits import history, predictions, validation_curve
from sobolevjax.plot._measures import gradient, measure
from sobolevjax.plot._paths import paths
from sobolevjax.plot._spectra import embedding, spectrum
from sobolevjax.plot._surfaces import mesh, sphere, sphere_map

__all__ = [
    "embedding",
    "gradient",
    "history",
    "measure",
    "mesh",
    "paths",
    "predictions",
    "spectrum",
    "sphere",
    "sphere_map",
    "validation_curve",
]
