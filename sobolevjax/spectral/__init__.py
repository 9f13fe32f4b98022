"""Spectra of Laplacians, and the embeddings and distances built on them."""

from sobolevjax.spectral._closed_forms import closed_form
from sobolevjax.spectral._connection import alignment
from sobolevjax.spectral._distortion import (
    distortion,
    heat_metric,
    near_isometry,
    pullback_metric,
    stretch,
)
from sobolevjax.spectral._embeddings import Embedding, embedding, net_embedding
from sobolevjax.spectral._heat import diffusion_distance, heat_kernel
from sobolevjax.spectral._heat_flow import HeatFlow, heat_flow
from sobolevjax.spectral._nets import Net, delta_net
from sobolevjax.spectral._sources import spectrum
from sobolevjax.spectral._spectral_distance import Bracket, spectral_distance
from sobolevjax.spectral._spectrum import Spectrum
from sobolevjax.spectral._truncation import shortest_time
from sobolevjax.spectral._vector_maps import (
    VectorEmbedding,
    vector_diffusion_distance,
    vector_embedding,
    vector_spectral_distance,
)
from sobolevjax.spectral._vector_spectrum import VectorSpectrum, vector_spectrum

__all__ = [
    "Bracket",
    "Embedding",
    "HeatFlow",
    "Net",
    "Spectrum",
    "VectorEmbedding",
    "VectorSpectrum",
    "alignment",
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
    "spectrum",
    "stretch",
    "vector_diffusion_distance",
    "vector_embedding",
    "vector_spectral_distance",
    "vector_spectrum",
]
