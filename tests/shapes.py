"""Samples of shapes whose spectra are known."""

import numpy as np

SPHERE = np.repeat([0, 2, 6, 12], [1, 3, 5, 7])
CIRCLE = np.repeat(np.arange(9) ** 2, 2)[1:17]
_ENDS = np.array([1.5, 4.5]) * np.pi
_LENGTH = np.diff(_ENDS * np.hypot(1, _ENDS) + np.arcsinh(_ENDS))[0] / 2
ROLL = np.sort(
    [np.pi**2 * ((i / _LENGTH) ** 2 + (j / 21) ** 2) for i in range(16) for j in range(4)]
)[:16]


def on_circle(angles):
    return np.column_stack([np.cos(angles), np.sin(angles)])


def ring(n):
    return on_circle(2 * np.pi * np.arange(n) / n)


def sphere(n, *, d=2, tilt=0.0, seed=0):
    """With density 1 + tilt · (the last coordinate)."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3 * n, d + 1))
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    return x[(1 + tilt) * rng.random(3 * n) < 1 + tilt * x[:, -1]][:n]


def swiss_roll(n):
    t, height = np.random.default_rng(0).uniform([_ENDS[0], 0], [_ENDS[1], 21], (n, 2)).T
    return np.column_stack([t * np.cos(t), height, t * np.sin(t)])


def torus(radius, angles):
    """A tube around the unit circle. If it is thin, its low spectrum is the circle's."""
    along, around = np.reshape(angles, (2, -1))
    return np.column_stack(
        [(1 + radius * np.cos(around))[:, None] * on_circle(along), radius * np.sin(around)]
    )


def lifted(x, ambient=100):
    """`x`, turned into a space of more dimensions."""
    return x @ np.linalg.qr(np.random.default_rng(0).normal(size=(ambient, x.shape[1]))).Q.T


def square(n):
    """The vertices and faces of [0, π]², in R³."""
    side = np.linspace(0, np.pi, n)
    vertices = np.stack([*np.meshgrid(side, side), np.zeros((n, n))], axis=-1).reshape(-1, 3)
    corners = np.arange(n * n).reshape(n, n)[:-1, :-1].reshape(-1, 1)
    return vertices, np.vstack([corners + np.array(face) for face in ([0, 1, n], [1, n + 1, n])])
