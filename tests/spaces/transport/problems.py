"""Inputs and independent solutions shared by the transport tests."""

import functools

import numpy as np
import ot
from sklearn.datasets import load_digits

from sobolevjax.spaces import Euclidean, Measure

LINE, PLANE = Euclidean(1), Euclidean(2)


@functools.cache
def digit_images():
    return load_digits().images


def digits(start, stop):
    return Measure.from_images(digit_images()[start:stop]).normalized()


def cloud(rng, size, mass=1.0, d=2):
    return Measure(rng.normal(size=(size, d)), mass * rng.dirichlet(np.full(size, 3.0)))


def distances(mu, nu):
    x, y = np.asarray(mu.points, float), np.asarray(nu.points, float)
    return np.linalg.norm(x[:, None] - y, axis=-1)


def linear_program(mu, nu, costs):
    a, b = np.asarray(mu.weights, float), np.asarray(nu.weights, float)
    return ot.emd2(a / a.sum(), b / b.sum(), np.asarray(costs, float), numItermax=10**8)


def assert_certified(t, row, mu, nu, costs):
    """One row of a Wasserstein result brackets the true cost, by its plan and potentials."""
    lower, upper, plan = t.lower[row], t.upper[row], np.asarray(t.plan()[row], float)
    f, g = (np.asarray(potential[row], float) for potential in t.potentials)
    assert lower <= linear_program(mu, nu, costs) <= upper
    assert plan.min() >= 0
    np.testing.assert_allclose(plan.sum(axis=1), mu.weights, atol=1e-6)
    np.testing.assert_allclose(plan.sum(axis=0), nu.weights, atol=1e-6)
    np.testing.assert_allclose(np.sum(plan * costs), upper, rtol=2e-4)
    assert np.max(f[:, None] + g - costs) <= 1e-6 * costs.max()
    # The potentials are rounded to float32, which matters if the cost is far smaller than they are.
    rounding = np.finfo(np.float32).eps * np.abs(f).max()
    np.testing.assert_allclose(f @ mu.weights + g @ nu.weights, lower, rtol=2e-4, atol=rounding)
