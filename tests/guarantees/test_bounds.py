import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sobolevjax as sj
from sobolevjax import guarantees
from tests.guarantees.circle import BASIS, CIRCLE, GRID, TARGET, draw, exact_constants, target

LAMS = [0, 0.1, 1]


def test_constants_of_the_circle_under_jit():
    c = jax.jit(lambda x, lam: guarantees.constants(CIRCLE, BASIS, x, lam))(GRID, np.array(LAMS))
    assert (c.n, c.k0) == pytest.approx((5, 5), rel=1e-5)
    np.testing.assert_allclose(c.k, [5, 6, 15], rtol=1e-5)
    np.testing.assert_allclose(c.sigma_min, 1, rtol=1e-5)
    np.testing.assert_allclose(c.sigma_max, [1, 1.4, 5], rtol=1e-5)
    assert repr(c).startswith("Constants(n=5, lam=[0 0.1 1], k=[5 6 15]")


def test_constants_depend_on_the_span_alone_and_reach_points_without_weight():
    """For Legendre polynomials up to degree 2, K₀ = 9 and Σ fᵢ′² = 48 at the ends."""
    nodes, weights = np.polynomial.legendre.leggauss(3)
    x, weights = np.append(nodes, 1)[:, None], np.append(weights, 0)

    def redundant(t):
        return jnp.concatenate([1 + t, 50 * t, t**2, 2 * t**2])

    line = sj.spaces.Euclidean(1)
    c = guarantees.constants(line, redundant, x, 0.5, weights=weights)
    assert (c.n, c.k0, c.k, c.mu_max) == pytest.approx((3, 9, 33, 15), rel=1e-4)
    values = guarantees.christoffel(line, redundant, x, weights=weights)
    np.testing.assert_allclose(values, [*(2 / weights[:3]), 9], rtol=1e-4)


def test_the_chernoff_constant_keeps_its_digits():
    delta = np.array([1e-7, 1e-4, 0.1, 0.5, 0.51, 0.99])
    exact = (1 + delta) * np.log1p(delta) - delta
    np.testing.assert_allclose(guarantees.chernoff_constant(delta), exact, rtol=2e-6)
    assert guarantees.chernoff_constant(0.5) == pytest.approx(0.1081977, abs=1e-7)


def test_the_least_sample_size_is_where_the_condition_starts_to_hold():
    c = exact_constants(LAMS)
    least = jax.jit(guarantees.least_samples)(c)
    np.testing.assert_array_equal(least, [590, 1537, 69049])
    assert guarantees.enough_samples(c, least).all()
    assert not guarantees.enough_samples(c, least - 1).any()
    assert not guarantees.enough_samples(c, np.ones(3)).any()


def test_every_term_where_the_subspace_lacks_the_constants():
    c = guarantees.Constants(n=4, lam=0.5, k=9, k0=4, mu_min=1, mu_max=4)
    tails = guarantees.tail_bounds(c, 300, 0.5)
    assert tails == pytest.approx([8 * math.exp(-s * 300 * 0.1081977 / 9) for s in (1, 1.5)], 1e-5)
    inputs = {"error": 3, "energy": 5, "bound": 7, "r": 2}
    noisy = guarantees.paper_bound(c, 1e5, noise=2, **inputs)
    terms = [noisy.approximation, noisy.penalty, noisy.noise, noisy.failure]
    assert terms == pytest.approx([6 + 2 * 0.1081977 / math.log(1e5), 20, 64e-5, 196e-10], 1e-5)
    assert guarantees.paper_bound(c, 1e5, **inputs).penalty == 10


def test_projection_of_a_function():
    def f(t):
        return jnp.cos(t[0]) + jnp.cos(3 * t[0]) / 2

    projection = jax.jit(lambda x: guarantees.project(CIRCLE, BASIS, x, f))(GRID)
    assert (projection.error, projection.energy) == pytest.approx((1 / 8, 1 / 2), rel=1e-5)
    assert projection(jnp.array([1.0])) == pytest.approx(math.cos(1), rel=1e-5)


def test_the_bounds_lie_just_above_the_observed_error(rng):
    lam = np.array([0, 0.1])
    c = exact_constants(lam)
    sharp = jax.jit(guarantees.sharp_bound)(c, 1000, noise=0.5, **TARGET)
    paper = jax.jit(guarantees.paper_bound)(c, 1000, noise=0.5, **TARGET)
    np.testing.assert_allclose(sharp.total, [0.1325, 0.1825], atol=1e-6)
    np.testing.assert_allclose(paper.total, [0.2868, np.inf], atol=1e-4)

    def trial(sample):
        values = sj.fit(CIRCLE, *sample, BASIS, lam, bound=1.5).predict(GRID).T
        return jnp.mean((values - target(GRID)) ** 2, axis=1), 2 * values @ np.cos(GRID[:, 0]) / 64

    errors, cosines = jax.lax.map(trial, draw(rng, 100, 1000))
    np.testing.assert_allclose(errors.mean(axis=0), [0.1269, 0.131], atol=7e-4)
    np.testing.assert_allclose(cosines.mean(axis=0), 1 / (1 + lam), atol=0.01)


def test_deviations_are_spectral_norms():
    forms = sj.Forms(jnp.diag(jnp.array([0.7, 1.1, 0])), jnp.diag(jnp.array([0.0, 6, 0])), 1)
    assert guarantees.deviations(forms, [0, 4, np.inf], 0.5) == pytest.approx((0.3, 1.1))


def test_bad_arguments_are_named():
    c = exact_constants(0)
    with pytest.raises(ValueError, match="delta must be less than 1"):
        guarantees.tail_bounds(c, 100, 1)
    with pytest.raises(ValueError, match="r must be positive"):
        guarantees.least_samples(c, 0)
    with pytest.raises(ValueError, match="noise is negative"):
        guarantees.sharp_bound(c, 100, noise=-1, **TARGET)
