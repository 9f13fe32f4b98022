"""Transport distances learned from a few solves."""

from sobolevjax.surrogate._metric import Metric
from sobolevjax.surrogate._reference import Surrogate
from sobolevjax.surrogate._train import train
from sobolevjax.surrogate._train_pairwise import train_pairwise

__all__ = ["Metric", "Surrogate", "train", "train_pairwise"]
