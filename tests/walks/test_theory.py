"""The theorems' formulas, and spectra against closed forms and a dense matrix."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import eval_legendre

import sobolevjax as sj
from sobolevjax import spaces


@pytest.mark.parametrize(
    ("d", "at_one", "least"),
    [(1, 0.8414710, -0.217234), (2, 0.8801012, -0.132279), (3, 0.9035060, -0.086171)],
)
def test_symbol(d, at_one, least):
    assert sj.walks.symbol(1, d) == pytest.approx(at_one, abs=1e-7)
    assert sj.walks.symbol(np.linspace(0, 50, 10_000), d).min() == pytest.approx(least, abs=1e-6)


def test_symbol_in_high_dimension():
    s, k = np.array([0, 10, 3000]), np.arange(1, 60)[:, None]
    series = 1 + np.cumprod(-s / (4 * k * (500 + k)), axis=0).sum(axis=0)
    assert_allclose(sj.walks.symbol([*s, 1e9], 1000), [*series, 0], atol=1e-12)


def test_weyl_count():
    counts = sj.walks.weyl_count(0.5, 0.05, 2, [4 * np.pi, 4 * np.pi**2])
    assert_allclose(counts, [1962.6, 6165.8], atol=0.06)
    k = np.arange(-400, 401)
    eigenvalues = sj.walks.symbol(0.05**2 * (k[:, None] ** 2 + k**2), 2)
    assert (eigenvalues >= 0.5).sum() == 6181
    # Below the second maximum of the symbol, shells join the ball.
    shells = sj.walks.weyl_count(0.02, 0.05, 2, 4 * np.pi**2)
    assert shells == pytest.approx((eigenvalues >= 0.02).sum(), rel=0.005)


def test_mixing_time_on_the_sphere():
    distances = [0.21270, 0.031880, 0.0013551]  # after 20, 50 and 100 steps with h = ½
    steps = sj.walks.mixing_time(2, 0.5, 2, distance=distances, constant=1.5)
    assert steps.tolist() == [21, 51, 102]
    assert (sj.walks.mixing_time(2, 0.5, 2, distance=distances) < [20, 50, 100]).all()


def test_spectrum_of_the_sphere():
    spectrum = sj.walks.spectrum(spaces.Sphere(2), h=0.5, k=16)
    degrees, c = np.repeat(np.arange(4), [1, 3, 5, 7]), np.cos(0.5)
    mu = (
        (eval_legendre(degrees - 1, c) - eval_legendre(degrees + 1, c))
        / (2 * degrees + 1)
        / (1 - c)
    )
    assert_allclose(mu[[1, 4, 9]], [0.9387913, 0.8238669, 0.6690662], atol=1e-7)
    assert_allclose(sj.walks.from_laplacian(spectrum.eigenvalues, 0.5, 2), mu, atol=1e-6)
    assert spectrum.multiplicities == (1, 3, 5, 7)
    values = np.asarray(spectrum.transform(spectrum.points))
    assert_allclose(values[:, 0], 1, atol=1e-5)
    assert_allclose(
        values.T @ (np.asarray(spectrum.weights)[:, None] * values), np.eye(16), atol=1e-5
    )


def test_spectrum_of_the_flat_torus():
    spectrum = sj.walks.spectrum(spaces.FlatTorus(2), h=0.5, k=9, method="ball")
    expected = sj.walks.to_laplacian(np.repeat([1, 0.9690738, 0.9387886], [1, 4, 4]), 0.5, 2)
    assert_allclose(spectrum.eigenvalues, expected, rtol=1e-5)


@pytest.mark.slow
def test_spectrum_of_a_weighted_circle():
    count, reach = 1005, 100  # the ball holds 201 of the nodes
    index = np.arange(count)
    gaps, density = np.abs(index[:, None] - index), np.exp(np.cos(2 * np.pi * index / count))
    near = np.minimum(gaps, count - gaps) <= reach
    flows = near * np.minimum.outer(density, density) / (2 * reach + 1)
    generator = (np.diag(flows.sum(axis=1)) - flows) / np.sqrt(np.outer(density, density))
    h = np.pi * (2 * reach + 1) / count
    expected = sj.walks.to_laplacian(1 - np.linalg.eigvalsh(generator)[:4], h, 1)

    circle = spaces.Weighted(spaces.FlatTorus(1), lambda x: jnp.cos(x[0]))
    spectrum = sj.walks.spectrum(circle, h, 4, basis=sj.bases.Fourier(1, 12))
    assert_allclose(spectrum.eigenvalues, expected, rtol=5e-4, atol=1e-9)
