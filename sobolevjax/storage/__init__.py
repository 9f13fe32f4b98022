"""The file format of fits, surrogates and spectra."""

from sobolevjax.storage._file import FORMAT_VERSION, load, save

__all__ = ["FORMAT_VERSION", "load", "save"]
