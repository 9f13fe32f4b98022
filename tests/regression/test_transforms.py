import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sobolevjax as sj
from sobolevjax import bases, spaces
from tests import reference
from tests.compilations import compilations
from tests.examples import MEASURE_SPACES, PLANE, PROBLEMS, images, waves


@pytest.mark.parametrize("name", ["ridge", "radial in the plane", "hk images"])
def test_derivatives_in_labels_penalties_points_and_basis(rng, float64, name):
    space, basis, x = reference.cast(PROBLEMS[name](rng, 30), np.float64)
    y, weights, probe = rng.normal(size=30), rng.random(30), rng.normal(size=30)

    @jax.jit
    def summary(steps):
        parts = [x, y, basis, 0.02, 0.001, weights]
        for i, step in enumerate(steps):
            parts[i] = jax.tree.map(lambda a, t=step: a * (1 + t * jnp.cos(a)), parts[i])
        fit = sj.fit(space, *parts[:5], weights=parts[5])
        return probe @ fit.predict(x) + fit.energy

    expected = [(summary(step) - summary(-step)) / 2e-5 for step in 1e-5 * np.eye(6)]
    assert_allclose(jax.jit(jax.grad(summary))(np.zeros(6)), expected, 1e-5)


def test_both_modes_of_differentiation_with_a_redundant_basis(rng):
    x, y = np.float32(rng.normal(size=(40, 2))), np.float32(rng.normal(size=40))

    def value(lam):
        return sj.fit(PLANE, x, y, lambda x: jnp.tile(waves(x), 2), lam)(x[0])

    above, below = (
        reference.predictions(PLANE, waves, x, y, lam, x[:1]) for lam in (0.1001, 0.0999)
    )
    slopes = jax.jit(lambda lam: (jax.grad(value)(lam), jax.jacfwd(value)(lam)))(0.1)
    assert_allclose(slopes, (above - below)[0] / 2e-4, 1e-3)


def test_the_derivative_in_a_value_that_the_basis_closes_over(rng):
    x, y = np.float32(rng.normal(size=(40, 2))), np.float32(rng.normal(size=40))

    def coefficient(scale):
        return sj.fit(PLANE, x, y, lambda x: scale * x[0], 0.0).coefficients[0]

    assert_allclose(jax.grad(coefficient)(1.0), -(x[:, 0] @ y) / (x[:, 0] @ x[:, 0]), 1e-4)


def test_monte_carlo_study_over_draws_and_penalties():
    """f = cos θ + ½ cos 3θ in degree 2. The bias is 1/8 + ½ (λ / (1 + λ))²."""
    space, basis, lams = spaces.Euclidean(1), bases.Fourier(1, 2), jnp.array([0.0, 0.1, 1.0])
    grid = jnp.arange(16) * jnp.pi / 8

    def f(x):
        return jnp.cos(x) + jnp.cos(3 * x) / 2

    def errors(key):
        point_key, noise_key = jax.random.split(key)
        x = jax.random.uniform(point_key, (1000,), maxval=2 * jnp.pi)
        y = f(x) + jax.random.normal(noise_key, (1000,)) / 2
        together = sj.fit(space, x, y, basis, lams, bound=1.5).predict(grid).T
        apart = jax.vmap(lambda lam: sj.fit(space, x, y, basis, lam, bound=1.5).predict(grid))(lams)
        return jnp.mean((jnp.stack([together, apart]) - f(grid)) ** 2, axis=-1)

    together, apart = jax.jit(jax.vmap(errors))(jax.random.split(jax.random.key(0), 200)).mean(0)
    assert_allclose(together, apart, 1e-5)
    assert_allclose(together, [0.1269, 0.1305, 0.2505], atol=1.5e-3)


@pytest.mark.slow
def test_a_default_fit_is_returned_from_jit_and_vmap(rng):
    x = rng.random((2, 30, 2))
    y = np.sin(4 * x[..., 0]) + 0.1 * rng.normal(size=(2, 30))
    fits = jax.jit(jax.vmap(lambda x, y: sj.fit(PLANE, x, y)))(x, y)
    predictions = jax.vmap(lambda fit, x: fit.predict(x))(fits, x)
    assert_allclose(predictions[1], sj.fit(PLANE, x[1], y[1]).predict(x[1]), atol=1e-3)


def test_a_network_is_a_basis_that_can_be_returned_from_jit(rng):
    network = eqx.nn.MLP(2, 6, 8, 1, jnp.tanh, key=jax.random.key(0))
    x, y = np.float32(rng.normal(size=(30, 2))), rng.normal(size=30)
    fit = jax.jit(lambda y: sj.fit(PLANE, x, y, network, 0.1))(y)
    assert_allclose(fit.predict(x), reference.predictions(PLANE, network, x, y, 0.1, x), atol=1e-4)


def test_spaces_bases_and_fits_can_be_given_to_jit_as_they_are(rng):
    sphere, basis, x = PROBLEMS["sphere"](rng, 20)
    for y in rng.normal(size=(2, 20)):
        fit = sj.fit(sphere, x, y, basis, 0.1)
        assert_allclose(jax.jit(fit)(x[3]), jax.jit(fit.predict)(x)[3], atol=1e-5)
        assert_allclose(jax.jit(fit)(x[3]), jax.jit(basis)(x[3]) @ fit.coefficients, atol=1e-5)
    assert_allclose(jax.jit(sphere.distance)(x[0], -x[0]), np.pi, 1e-6)


def test_failure_under_jit_raises_or_is_reported():
    x, y = np.eye(2), np.array([[0, 1], [0, np.nan]])

    def fit(y, throw):
        return sj.fit(PLANE, x, y, waves, 0.1, throw=throw)

    status = jax.jit(jax.vmap(lambda y: fit(y, False).status))(y)
    assert list(status) == [spaces.Status.OK, spaces.Status.INVALID_INPUT]
    with pytest.raises(RuntimeError, match="not finite"):
        jax.jit(lambda y: fit(y, True).predict(x))(y[1]).block_until_ready()


@pytest.mark.slow
def test_a_second_call_compiles_nothing(rng):
    traces = []

    def inner(x):
        traces.append(x)
        return waves(x)

    def work(lam):
        space, x = MEASURE_SPACES["wasserstein"], images(rng, 17)
        fit = sj.fit(space, x, rng.normal(size=17))
        fit.predict(x)
        sj.fit(space, x, rng.normal(size=17), spaces.Cylinder(jnp.tanh, inner), lam)
        sj.assemble(space, fit.basis, x).diagonalize()

    with compilations() as first:
        work(0.1)
    traces.clear()
    with compilations() as second:
        work(0.2)
    assert first
    assert not second
    assert not traces
