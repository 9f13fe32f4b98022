"""Single precision against double precision, on the same rounded inputs."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import sobolevjax as sj
from sobolevjax import bases, spaces
from tests import reference
from tests.examples import MEASURE_SPACES, PLANE, waves

LINE = spaces.Euclidean(1)
BUILT_IN = {
    "polynomial": lambda x: bases.Polynomial(x, 10),
    "fourier": lambda x: bases.Fourier(2, 4, period=1.5),
    "radial": lambda x: bases.Constant() + bases.Radial.from_data(x, 100),
    "random features": lambda x: bases.Constant() + bases.Ridge.random(x, 40, frequency=2),
    "default": lambda x: None,
}


@pytest.mark.parametrize("offset", [0, 1e4])
@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_bases(rng, name, offset):
    unit = rng.random((900, 2))
    y = 5 * np.sin(5 * unit[:600, 0]) * unit[:600, 1] + 0.2 * rng.normal(size=600)
    x, queries, y = (np.float32(a + offset) for a in (unit[:600], unit[600:], y))
    lams = [1e-6, 1e-2]
    fit = sj.fit(PLANE, x, y, BUILT_IN[name](x), lams)
    for lam, actual in zip(lams, fit.predict(queries).T, strict=True):
        expected = reference.predictions(PLANE, fit.basis, x, y, lam, queries)
        assert_allclose(actual, expected, rtol=0, atol=1e-3 * y.std())


@pytest.mark.slow
def test_default_basis_on_clouds_far_from_the_origin(rng):
    points = rng.random((60, 1, 2)) + 0.3 * rng.random((60, 8, 2))
    y = np.float32(np.sin(3 * points.mean(axis=1)[:, 0]) + 0.05 * rng.normal(size=60))
    space, x = MEASURE_SPACES["wasserstein"], spaces.Measure(points + 1e4)
    fit = sj.fit(space, x[:40], y[:40], lam=1e-3)
    expected = reference.predictions(space, fit.basis, x[:40], y[:40], 1e-3, x[40:])
    assert_allclose(fit.predict(x[40:]), expected, rtol=0, atol=1e-3 * y.std())


def monomials(x):
    return jnp.stack([x[0] ** k for k in range(11)])


def by_qr(a, b):
    q, r = scipy.linalg.qr(a, mode="economic")
    return [scipy.linalg.solve_triangular(r, q.T @ b)]


@pytest.mark.parametrize("lam", [0.0, 1e-4])
@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1, 1), (0, 100), (0, 0.01)])
def test_raw_monomials_are_about_as_accurate_as_qr(rng, low, high, lam):
    x = np.float32(rng.uniform(low, high, (400, 1)))
    y = np.float32(np.sin(7 * x[:, 0] / (high - low)) + 0.01 * rng.normal(size=400))
    exact = reference.predictions(LINE, monomials, x, y, lam, x)
    qr = reference.predictions(LINE, monomials, x, y, lam, x, np.float32, by_qr)
    ours = sj.fit(LINE, x, y, monomials, lam).predict(x)
    assert np.linalg.norm(ours - exact) < 5 * np.linalg.norm(qr - exact)


@pytest.mark.parametrize("lam", [0.0, 0.1])
def test_redundant_functions_change_nothing(rng, lam):
    def redundant(x):
        return jnp.concatenate([waves(x), waves(x), jnp.stack([0 * x[0], 3 * x[0] - x[1]])])

    x, queries, y = (np.float32(rng.normal(size=shape)) for shape in [(300, 2), (50, 2), 300])
    expected = reference.predictions(PLANE, waves, x, y, lam, queries)
    assert_allclose(sj.fit(PLANE, x, y, redundant, lam).predict(queries), expected, atol=1e-5)


@pytest.mark.parametrize("lam", [0.0, 1e-3])
def test_more_functions_than_samples_give_the_least_norm(rng, lam):
    def cosines(x):
        return jnp.cos(jnp.arange(60) * jnp.pi * x[0]) / jnp.arange(1, 61)

    x, y = np.float32(np.linspace(0.05, 0.9, 12)[:, None] ** 1.2), rng.normal(size=12)
    values, slopes = reference.rows(LINE, cosines, x)
    w = np.linalg.pinv(np.vstack([values, lam**0.5 * slopes[:, 0]]), 1e-12) @ np.pad(y, (0, 12))
    assert_allclose(sj.fit(LINE, x, y, cosines, lam).coefficients, w, atol=1e-4 * np.abs(w).max())


@pytest.mark.parametrize("count", [1000, 20_000])
def test_a_plain_linear_basis_far_from_the_origin(rng, count):
    x = np.float32(rng.normal(size=(count, 2)) + 1e4)
    fit = sj.fit(PLANE, x, (x - 1e4) @ [1, -2], lambda x: jnp.append(1, x), 0.0)
    assert_allclose(fit.coefficients, [1e4, 1, -2], 1e-3)


@pytest.mark.slow
def test_a_repeated_function_is_dropped_after_many_updates(rng):
    def repeated(mu):
        moments = mu.weights @ mu.points ** jnp.arange(5)
        return jnp.append(
            moments, jnp.stack([moments[1] ** 2, mu.weights @ mu.weights, moments[1]])
        )

    grid, weights = np.linspace(0, 1, 30), rng.dirichlet(np.full(30, 0.3), 4000)
    space = spaces.HellingerKantorovich(LINE, scale=0.5)
    fit = sj.fit(
        space, spaces.Measure(grid, weights), np.sin(9 * weights @ grid), repeated, [0.1, 1]
    )
    assert_allclose(fit.coefficients[:, 1], fit.coefficients[:, -1], 1e-3)
