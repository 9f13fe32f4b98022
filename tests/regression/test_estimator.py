"""With λ given, `fit` solves equation 3.3."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sobolevjax as sj
from sobolevjax import bases, spaces
from tests import reference
from tests.examples import MEASURE_SPACES, PLANE, PROBLEMS, ridge, waves


@pytest.mark.parametrize("name", PROBLEMS)
def test_every_path_minimises_the_functional(rng, float64, name):
    space, basis, x = reference.cast(PROBLEMS[name](rng, 80), np.float64)
    y, weights = rng.normal(size=80), rng.random(80)
    fit = sj.fit(space, x, y, basis, 0.03, weights=weights)
    values, slopes = reference.rows(space, basis, x)
    roots = np.sqrt(weights / weights.sum())
    slopes = (roots[:, None, None] * slopes).reshape(-1, values.shape[1])
    stack = np.vstack([roots[:, None] * values, 0.03**0.5 * slopes])
    w = np.linalg.lstsq(stack, np.pad(roots * y, (0, len(slopes))))[0]
    assert_allclose(fit.predict(x), values @ w, atol=1e-6)
    assert_allclose(values @ fit.coefficients, values @ w, atol=1e-6)
    assert_allclose(fit.energy, np.sum((slopes @ w) ** 2), 1e-5)
    assert fit.ridge == 0


def test_a_mode_of_energy_one_shrinks_by_one_plus_lam():
    angles = np.arange(16) * np.pi / 8
    y = np.cos(angles) + np.cos(3 * angles) / 2
    fit = sj.fit(spaces.Euclidean(1), angles, y, bases.Fourier(1, 2), [0, 0.1, 1])
    assert_allclose(fit.predict(angles), np.cos(angles)[:, None] / [1, 1.1, 2], atol=1e-6)
    assert_allclose(fit.energy, 0.5 / np.array([1, 1.1, 2]) ** 2, 1e-5)


def test_vector_labels_several_penalties_and_unlabeled_points(rng, float64):
    x, extra, y = rng.normal(size=(30, 2)), rng.normal(size=(50, 2)), rng.normal(size=(30, 3))
    basis, lams = ridge(rng, 8, 2), [0.0, 0.1]
    fit = sj.fit(PLANE, x, y, basis, lams, 0.01, unlabeled=extra)
    values = reference.rows(PLANE, basis, x)[0]
    stiffness = reference.forms(PLANE, basis, np.vstack([x, extra]))[1]
    for lam, w in zip(lams, fit.coefficients, strict=True):
        matrix = values.T @ values / 30 + lam * stiffness + 0.01 * np.eye(8)
        assert_allclose(w, np.linalg.solve(matrix, values.T @ y / 30), atol=1e-10)
    assert fit.predict(x).shape == (30, 2, 3)
    assert_allclose(fit(x[4]), fit.predict(x)[4], atol=1e-12)


def test_the_ridge_spares_the_constant(rng):
    x, y = rng.normal(size=(30, 2)), 300 + rng.normal(size=30)
    fit = sj.fit(PLANE, x, y, ridge(rng, 5, 2) + bases.Constant(), 0.0, 1e8)
    assert_allclose(fit.coefficients, [0, 0, 0, 0, 0, y.mean()], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", ["ridge", "sphere", "wasserstein images", "hk clouds"])
@pytest.mark.parametrize("outputs", [(), (2,)])
def test_gradients_leave_a_function_of_the_subspace_unshrunk(rng, name, outputs):
    space, basis, x = PROBLEMS[name](rng, 40)
    w = rng.normal(size=(sj.design_matrix(basis, x).shape[1], *outputs))

    def labels(point):
        return basis(point) @ w, space.gradient(lambda point: basis(point) @ w, point)

    y, gradients = jax.jit(lambda: x.map(labels) if hasattr(x, "map") else jax.vmap(labels)(x))()
    fit = sj.fit(space, x, y, basis, 5.0, gradients=gradients)
    assert_allclose(fit.predict(x), y, atol=2e-4 * np.abs(y).max())


def test_gradients_enter_as_the_energy_of_the_difference(rng):
    space, basis, x = PROBLEMS["ridge"](rng, 40)
    y, gradients = rng.normal(size=40), rng.normal(size=(40, 6))
    values, slopes = reference.rows(space, basis, x)
    stack = np.vstack([values, 0.5 * slopes.reshape(240, -1)])
    w = np.linalg.lstsq(stack, np.append(y, 0.5 * gradients))[0]
    assert_allclose(
        sj.fit(space, x, y, basis, 0.25, gradients=gradients).coefficients, w, atol=1e-4
    )


def test_the_bound_clips_values_and_gradients():
    fit = sj.fit(spaces.Euclidean(1), [0, 1], [0, 1], lambda x: x, 0.0, bound=2)
    assert_allclose(fit.predict([-5, 1.5, 5]), [-2, 1.5, 2], 1e-6)
    assert_allclose([fit.space.gamma(fit, fit, jnp.array([t])) for t in (1.0, 5.0)], [1, 0], 1e-6)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_samples(rng):
    basis = spaces.Cylinder(ridge(rng, 300, 4), waves)

    def temporary_bytes(count):
        def fit(weights, y):
            x = spaces.Measure(rng.random((100, 2)), weights)
            return sj.fit(MEASURE_SPACES["wasserstein"], x, y, basis)

        shapes = (jax.ShapeDtypeStruct(shape, np.float32) for shape in [(count, 100), (count,)])
        return jax.jit(fit).lower(*shapes).compile().memory_analysis().temp_size_in_bytes

    assert temporary_bytes(20 * 2**15) - temporary_bytes(2 * 2**15) < 18 * 2**15 * 32
