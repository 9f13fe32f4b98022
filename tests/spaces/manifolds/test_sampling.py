"""`sample` where it runs Markov chains."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import kstest

from sobolevjax import spaces
from sobolevjax.spaces.markov import _sampler
from tests.spaces.examples import MANIFOLDS, tilt

KEY, COUNT = jax.random.key(0), 4000


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(_sampler, "_MOST_THIN", 128)


class Gaussians(eqx.Module):
    """An equal mixture with the given means, and inverse root of the covariance."""

    means: jax.Array
    whitening: jax.Array

    def __call__(self, x):
        return jax.nn.logsumexp(-(((x - self.means) @ self.whitening) ** 2).sum(axis=1) / 2)


def mixture(means, whitening):
    arrays = (np.asarray(array, np.float32) for array in (means, whitening))
    return spaces.Weighted(spaces.Euclidean(2), Gaussians(*arrays))


@pytest.mark.parametrize(
    ("mean", "root"),
    [([0, 0], 1e-6 * np.eye(2)), ([1e4, 0], np.diag([1, 1e6])), ([0, 0], [[1, 1], [0, 1e-3]])],
)
def test_gaussians_of_any_size_and_shape_give_independent_points(mean, root):
    whitening = np.linalg.inv(root)
    z = (np.asarray(mixture([mean] * 2, whitening).sample(KEY, COUNT)) - mean) @ whitening
    assert z.shape == (COUNT, 2)
    assert min(kstest(column, "norm").pvalue for column in z.T) > 1e-3
    correlations = np.fft.irfft(np.abs(np.fft.rfft(z[:, 0])) ** 2)[1:] / COUNT
    assert np.abs(correlations).max() < 5 / COUNT**0.5


def test_failures_to_mix_are_errors():
    modes = [[1, 0], [-1, 0]]
    with pytest.raises(RuntimeError, match=r"have not mixed \(R-hat is"):
        mixture(modes, 1e4 * np.eye(2)).sample(KEY, COUNT, start=modes)
    with pytest.raises(ValueError, match="finite mass"):
        mixture(modes, np.zeros((2, 2))).sample(KEY, COUNT)


def test_a_product_passes_each_factor_its_start():
    product = spaces.Product(MANIFOLDS["Chart"].build(), spaces.Sphere(1))
    x = np.asarray(product.sample(KEY, COUNT, start=([0, 0], [1, 0])))
    assert kstest(x[:, 0], lambda t: (2 * t + np.sin(t)) / (4 * np.pi)).pvalue > 1e-3
    assert kstest(x[:, 1], "uniform", (0, 2 * np.pi)).pvalue > 1e-3


@pytest.mark.slow
def test_a_weighted_level_set_under_jit():
    sphere = spaces.Weighted(spaces.LevelSet(lambda x: x @ x - 1, 3), tilt)
    x = np.asarray(jax.jit(lambda key: sphere.sample(key, COUNT, start=[0, 0, 1.001]))(KEY))
    assert np.abs(np.linalg.norm(x, axis=1) - 1).max() < 1e-6
    assert kstest(x[:, 2], lambda z: (np.exp(z) - np.exp(-1)) / (2 * np.sinh(1))).pvalue > 1e-3


def test_a_density_that_vanishes_on_a_part_needs_no_start():
    cap = spaces.Weighted(spaces.Sphere(2), lambda x: jnp.where(x[2] > 0.9, 0, -jnp.inf))
    assert kstest(np.asarray(cap.sample(KEY, COUNT))[:, 2], "uniform", (0.9, 0.1)).pvalue > 1e-3
