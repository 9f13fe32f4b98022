"""Random points on shapes whose spectra are known."""

import numpy as np

ROLL_ANGLES, ROLL_WIDTH = (1.5 * np.pi, 4.5 * np.pi), 21


def uneven_sphere(count, tilt=0.8, seed=0):
    """Points of the unit sphere with density proportional to 1 + tilt · z."""
    level, turn = np.random.default_rng(seed).random((2, count))
    constant = 2 - tilt - 4 * level
    z = -constant / (1 + np.sqrt(1 - tilt * constant))
    radius, angle = np.sqrt(1 - z**2), 2 * np.pi * turn
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle), z]).astype(np.float32)


def sphere_eigenvalues(k):
    degrees = np.floor(np.sqrt(np.arange(k)))
    return degrees * (degrees + 1)


def sphere_field_eigenvalues(k):
    """Those of the connection Laplacian."""
    return sphere_eigenvalues(k)[1:].repeat(2)[:k] - 1


def swiss_roll(count, seed=0):
    """The shape and the density of scikit-learn's `make_swiss_roll`."""
    rng = np.random.default_rng(seed)
    t, height = rng.uniform(*ROLL_ANGLES, count), rng.uniform(0, ROLL_WIDTH, count)
    return np.column_stack([t * np.cos(t), height, t * np.sin(t)]).astype(np.float32)


def swiss_roll_eigenvalues(k):
    """Those of the rectangle to which it unrolls."""
    t = np.array(ROLL_ANGLES)
    length = np.diff(t * np.sqrt(1 + t**2) + np.arcsinh(t))[0] / 2
    waves = np.pi * np.arange(k)
    return np.sort(np.add.outer((waves / length) ** 2, (waves / ROLL_WIDTH) ** 2), axis=None)[:k]
