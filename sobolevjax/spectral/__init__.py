"""Spectra of Laplacians, and the embeddings and distances built on them."""

from sobolevjax.spectral._closed_forms import closed_form
from sobolevjax.spectral._spectrum import Spectrum

__all__ = ["Spectrum", "closed_form"]
