"""Spectra of Laplacians, and the embeddings and distances built on them."""

from sobolevjax.spectral._closed_forms import closed_form
from sobolevjax.spectral._distortion import (
    distortion,
    heat_metric,
    near_isometry,
    pullback_metric,
    stretch,
)
from sobolevjax.spectral._embeddings import Embedding, embedding, net_embedding
from sobolevjax.spectral._heat import HeatFlow, diffusion_distance, heat_flow, heat_kernel
from sobolevjax.spectral._nets import Net, delta_net
from sobolevjax.spectral._spectral_distance import Bracket, spectral_distance
from sobolevjax.spectral._spectrum import Spectrum
from sobolevjax.spectral._truncation import shortest_time

__all__ = [
    "Bracket",
    "Embedding",
    "HeatFlow",
    "Net",
    "Spectrum",
    "closed_form",
    "delta_net",
    "diffusion_distance",
    "distortion",
    "embedding",
    "heat_flow",
    "heat_kernel",
    "heat_metric",
    "near_isometry",
    "net_embedding",
    "pullback_metric",
    "shortest_time",
    "spectral_distance",
    "stretch",
]
