"""Families of measures, small enough for exact answers to be quick."""

import numpy as np
from sklearn.datasets import load_digits

from sobolevjax import spaces

PLANE = spaces.Euclidean(2)
W2 = spaces.Wasserstein(PLANE)
HK = spaces.HellingerKantorovich(PLANE, scale=0.5)


def digits():
    """scikit-learn's 8×8 digits in a fixed random order, with masses around 1."""
    images = np.random.default_rng(0).permutation(load_digits().images)
    return spaces.Measure.from_images(images.astype(np.float32) / 300)


def blobs(count, d=3, seed=0, scatter=1.0):
    """Gaussian clouds of 12 to 24 points, each with its own mean and widths."""
    rng = np.random.default_rng(seed)
    return spaces.Measure.from_clouds(
        [
            (
                scatter * rng.normal(size=d) + rng.uniform(0.3, 1, d) * rng.normal(size=(m, d))
            ).astype("f4")
            for m in np.resize([24, 12, 18], count)
        ]
    )


def relative_error(estimates, exact):
    return np.mean(np.abs(np.asarray(estimates) / np.asarray(exact) - 1))
