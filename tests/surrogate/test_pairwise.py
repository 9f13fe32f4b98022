import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import sobolevjax as sj
from sobolevjax import spaces
from tests.surrogate.families import HK, PLANE, W2, blobs, digits, relative_error

MICROMETRE = np.float32(1e-6)


def awkward_clouds():
    """In a small unit, and with copies and an outlier among those of training."""
    clouds = blobs(600)
    points = np.array(clouds.points)
    points[303:330:3], points[400] = points[300], points[400] + 1000
    return spaces.Measure(MICROMETRE * points, clouds.weights)


CASES = {
    "w2": lambda: (W2, digits().normalized()),
    "hk": lambda: (HK, digits()),
    "clouds": lambda: (spaces.Wasserstein(spaces.Euclidean(3)), awkward_clouds()),
}


@functools.cache
def trained(case):
    space, measures = CASES[case]()
    metric = sj.surrogate.train_pairwise(space, measures[200:], solves=2000, steps=300, width=64)
    return metric, measures[:100], measures[100:200]


@pytest.mark.parametrize(
    "case", ["w2", *(pytest.param(c, marks=pytest.mark.slow) for c in ("hk", "clouds"))]
)
def test_a_learned_distance_is_accurate_symmetric_and_zero_on_the_diagonal(case):
    metric, mus, nus = trained(case)
    cost, true = metric.cost(mus, nus), metric.space.transport(mus, nus).cost
    assert metric.solves == 2000
    assert relative_error(cost, true) < 0.06
    assert metric.error == pytest.approx(relative_error(cost, true), rel=0.5)
    assert_array_equal(metric.cost(nus, mus), cost)
    assert_array_equal(metric.cost(mus, mus), 0)

    matrix = np.asarray(metric.pairwise(mus))
    assert_allclose(matrix, matrix.T, rtol=1e-5)
    assert_array_equal(matrix > 0, ~np.eye(100, dtype=bool))
    assert_allclose(np.diag(metric.pairwise(mus, nus)) ** 2, cost, rtol=1e-3)
    vectors = metric.embed(mus)
    apart = matrix > 0
    assert relative_error(cdist(vectors, vectors)[apart], matrix[apart]) < 0.1


@pytest.mark.slow
def test_translations_and_masses_are_exact():
    metric, mus, _ = trained("clouds")
    moved = spaces.Measure(mus.points + MICROMETRE * np.float32([30, 0, 40]), mus.weights)
    assert_allclose(metric.cost(mus, moved), 2500 * MICROMETRE**2, rtol=1e-5)
    metric, mus, _ = trained("hk")
    heavier = spaces.Measure(mus.points, 9 * mus.weights, image_shape=(8, 8))
    assert_allclose(metric.cost(mus, heavier), 4 * mus.mass, rtol=1e-4)


def test_gradients_in_both_arguments_follow_the_true_ones():
    metric, mus, nus = trained("w2")
    mu, nu = mus[0], nus[0]
    true = jax.grad(lambda *pair: W2.transport(*pair).cost, (0, 1))(mu, nu)
    learned = jax.jit(jax.grad(metric.cost, (0, 1)))(mu, nu)
    for measure, ours, theirs in zip((mu, nu), learned, true, strict=True):
        lit = measure.weights > 0
        assert np.corrcoef(ours.weights[lit], theirs.weights[lit])[0, 1] > 0.9
    at_zero = jax.jit(jax.grad(metric.distance))(mu, mu)
    assert all(np.all(leaf == 0) for leaf in jax.tree.leaves(at_zero))


def test_neighbors_are_those_of_the_true_distance():
    metric, mus, nus = trained("w2")
    true = np.asarray(W2.pairwise(mus[:10], nus))
    indices, distances = metric.neighbors(mus[:10], nus, 5)
    assert_array_equal(indices, np.argsort(true, axis=1)[:, :5])
    assert_allclose(distances, np.sort(true, axis=1)[:, :5], rtol=1e-6)
    assert_array_equal(metric.neighbors(nus[7], nus, 1), [[7], [0]])


def test_bad_input_is_named():
    metric, mus, nus = trained("w2")
    with pytest.raises(ValueError, match="for all pairs, use pairwise"):
        metric.cost(mus, nus[:3])
    with pytest.raises(ValueError, match="k is 101, but database has only 100"):
        metric.neighbors(mus, nus, 101)
    with pytest.raises(ValueError, match="nus is on a grid of shape"):
        metric.pairwise(mus, spaces.Measure.from_images(np.ones((2, 4, 4))).normalized())
    with pytest.raises(ValueError, match="closed form"):
        sj.surrogate.train_pairwise(spaces.Hellinger(PLANE), mus)
