"""Laplacians, samples and quadrature rules against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from sobolevjax import spaces
from tests.spaces.examples import GRAM, MANIFOLDS, tilt

KEY = jax.random.key(0)


def ring(x):
    return np.hypot(x[:, 0], x[:, 1])


LAPLACIANS = {
    "Euclidean": (lambda x: x**3, lambda x: 6 * x),
    "Hilbert": (lambda x: x @ x, lambda x: 2 * np.trace(np.linalg.inv(GRAM))),
    "Sphere": (lambda x: x[0] * x[1], lambda x: -6 / 1.5**2 * x[:, 0] * x[:, 1]),
    "Hyperbolic": (lambda x: x, lambda x: 2 * x),
    "SO(3)": (lambda x: x, lambda x: -2 * x),
    "SO(4)": (lambda x: x, lambda x: -3 * x),
    "SPD": (lambda x: x, lambda x: 2 * x),
    "Product": (lambda x: x[0] * x[4] ** 2, lambda x: x[:, 0] * (4 - x[:, 4] ** 2)),
    "Weighted": (tilt, lambda x: -3 * x[:, 2] + 1 - x[:, 2] ** 2),
    "HalfPlane": (lambda x: x[1] ** 3, lambda x: 6 * x[:, 1] ** 3),
    # Δ sin θ = −sin θ − sin θ cos θ / (2 + cos θ) on the torus of revolution.
    "Chart": (
        lambda x: jnp.sin(x[0]),
        lambda x: -np.sin(x[:, 0]) * (2 - 2 / (2 + np.cos(x[:, 0]))),
    ),
    "LevelSet": (tilt, lambda x: -x[:, 2] * (2 - 2 / ring(x))),
}


@pytest.mark.parametrize("name", LAPLACIANS)
def test_laplacian(name, rng):
    space, x = MANIFOLDS[name].build(), MANIFOLDS[name].draw(rng, 4)
    f, expected = LAPLACIANS[name]
    actual = jax.jit(jax.vmap(lambda x: space.laplacian(f, x)))(x)
    assert_allclose(actual, expected(x), rtol=1e-5, atol=1e-5)


def test_weighted_laplacian_is_symmetric_for_its_quadrature():
    space = spaces.Product(spaces.Weighted(spaces.Sphere(2), tilt), spaces.FlatTorus(1))
    points, weights = space.quadrature(12)

    def f(x):
        return x[2] ** 2 + x[0] * jnp.cos(x[3])

    terms = jax.jit(jax.vmap(lambda x: (space.gamma(f, f, x), f(x) * space.laplacian(f, x))))
    energy, pairing = np.asarray(terms(points)) @ np.asarray(weights)
    assert_allclose(np.sum(weights), 8 * np.pi**2 * np.sinh(1), rtol=1e-5)
    assert_allclose(energy, -pairing, rtol=1e-5)


def trace(x):
    return np.trace(x, axis1=1, axis2=2)


@pytest.mark.parametrize(
    ("space", "volume", "quartic", "mean"),
    [
        (spaces.Sphere(1), 2 * np.pi, lambda x: x[:, 0] ** 4, 3 / 8),
        (spaces.Sphere(2, radius=2), 16 * np.pi, lambda x: x[:, 2] ** 4, 16 / 5),
        (spaces.Sphere(3), 2 * np.pi**2, lambda x: (x.sum(axis=1) / 2) ** 4, 1 / 8),
        (
            spaces.FlatTorus(2, period=[1, 3]),
            3,
            lambda x: np.cos(2 * np.pi * x[:, 1] / 3) ** 4,
            3 / 8,
        ),
        (spaces.SO(3), 8 * np.pi**2, lambda x: trace(x) ** 4, 3),
        (spaces.SO(4), 16 * np.pi**4, lambda x: trace(x) ** 4, 4),
        (
            spaces.Product(spaces.Sphere(2), spaces.SO(2)),
            8 * np.pi**2,
            lambda x: (x[:, 0] * x[:, 3]) ** 2,
            1 / 6,
        ),
    ],
)
def test_quadrature_and_samples_give_the_moments(space, volume, quartic, mean):
    points, weights = map(np.asarray, space.quadrature(4))
    space.check(points, "points")
    assert_allclose(weights.sum(), volume, rtol=1e-6)
    assert_allclose(weights @ quartic(points) / volume, mean, rtol=1e-5)
    sample = np.asarray(jax.jit(lambda key: space.sample(key, 20_000))(KEY))
    space.check(sample, "sample")
    values = quartic(sample)
    assert abs(values.mean() - mean) < 4 * values.std() / len(values) ** 0.5


def test_mean_angle_of_uniform_rotations():
    group = spaces.SO(3)
    angles = jax.jit(lambda key: group.distance(group.sample(key, 20_000), np.eye(3)))(KEY)
    assert np.mean(angles) == pytest.approx(np.pi / 2 + 2 / np.pi, abs=0.015)


def test_quadrature_on_a_periodic_chart():
    points, weights = map(np.asarray, MANIFOLDS["Chart"].build().quadrature(4))
    assert_allclose(weights.sum(), 8 * np.pi**2, rtol=1e-6)
    assert_allclose(np.average(np.cos(points[:, 0]), weights=weights), 1 / 4, rtol=1e-6)
