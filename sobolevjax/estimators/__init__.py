"""`fit` and `spectrum` as scikit-learn estimators."""

from sobolevjax.estimators._embedding import SpectralEmbedding
from sobolevjax.estimators._regressor import SobolevRegressor

__all__ = ["SobolevRegressor", "SpectralEmbedding"]
