"""Trigonometric polynomials of degree 2 on the circle, where every constant has a closed form."""

import numpy as np

from sobolevjax import bases, guarantees, spaces

CIRCLE, BASIS = spaces.FlatTorus(1), bases.Fourier(1, 2)
GRID = np.arange(64)[:, None] * 2 * np.pi / 64
TARGET = {"error": 1 / 8, "energy": 1 / 2, "bound": 1.5}


def target(x):
    return np.cos(x[..., 0]) + np.cos(3 * x[..., 0]) / 2


def draw(rng, *shape, noise=0.5):
    x = rng.uniform(0, 2 * np.pi, (*shape, 1))
    return x, target(x) + noise * rng.normal(size=shape)


def exact_constants(lam):
    return guarantees.Constants(n=5, lam=lam, k=5 + 10 * np.array(lam), k0=5, mu_min=0, mu_max=4)
