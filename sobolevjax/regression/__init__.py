"""The fit: regularised least squares, and the choice of its penalties."""

from sobolevjax.regression._fit import fit
from sobolevjax.regression._model import Fit
from sobolevjax.regression._record import RecordedForms, SampleRecord

__all__ = ["Fit", "RecordedForms", "SampleRecord", "fit"]
