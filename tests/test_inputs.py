"""Data as users hold it gives the clean input's result, and bad data a useful error."""

import functools

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sobolevjax as sj
from sobolevjax import bases, spaces
from sobolevjax.spaces import Measure
from tests.examples import PLANE, directions, waves

RNG = np.random.default_rng(0)
X = np.float32(RNG.integers(0, 100, (40, 2)))
Y = np.float32(np.round(X[:, 0] + 30 * np.sin(X[:, 1] / 20)) + 30)
PIXELS = RNG.integers(0, 256, (6, 3, 5)) * (RNG.random((6, 3, 5)) > 0.3)
W2, SPHERE, FOURIER = spaces.Wasserstein(PLANE), spaces.Sphere(2), bases.Fourier(2, 1, period=200)

ARRAYS = {
    "list": np.ndarray.tolist,
    "uint8": np.uint8,
    "int64": np.int64,
    "float16": np.float16,
    "float64": np.float64,
    "big-endian": lambda a: a.astype(">f8"),
    "column-major": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "reversed view": lambda a: a[::-1].copy()[::-1],
    "jax integers": lambda a: jnp.asarray(a, int),
}
TABLES = ARRAYS | {
    "data frame": lambda a: (pd.DataFrame if a.ndim == 2 else pd.Series)(a, index=X[:, 0]),
    "nullable frame": lambda a: (pd.DataFrame if a.ndim == 2 else pd.Series)(a, dtype="Int64"),
}


def results_for_points(x, y):
    forms = sj.assemble(PLANE, FOURIER, x, y)
    return [
        sj.fit(PLANE, x, y).predict(x),
        forms.mass,
        forms.stiffness,
        PLANE.distance(x, X[0]),
        PLANE.pairwise(x),
        sj.spectrum(PLANE, x, 3, basis=FOURIER).transform(x),
        W2.distance(Measure(x, y).normalized(), Measure(X)),
    ]


@functools.cache
def clean():
    return results_for_points(X, Y)


@pytest.mark.parametrize("kind", TABLES)
def test_points_and_labels_in_any_container(kind):
    for actual, expected in zip(
        results_for_points(TABLES[kind](X), TABLES[kind](Y)), clean(), strict=True
    ):
        assert actual.dtype == np.float32
        assert_allclose(actual, expected, 1e-6)


@pytest.mark.parametrize("kind", ARRAYS)
def test_images_that_are_not_square_in_any_container(kind):
    import ot

    mus = Measure.from_images(ARRAYS[kind](PIXELS)).normalized()
    centers = (np.indices((3, 5)).reshape(2, -1).T + 0.5) / 5
    weights = PIXELS.reshape(6, -1) / PIXELS.sum(axis=(1, 2))[:, None]
    expected = [ot.emd2(a, weights[0], ot.dist(centers)) for a in weights]
    assert_allclose(W2.transport(mus, mus[0]).cost, expected, 1e-5)
    assert_allclose(W2.pairwise(mus)[0] ** 2, expected, 1e-5)


def test_a_column_of_labels():
    assert_allclose(sj.fit(PLANE, X, Y[:, None]).predict(X), clean()[0][:, None], atol=0.01)


def test_one_sample():
    assert_allclose(sj.fit(PLANE, X[:1], [2.0]).predict(X), 2, atol=1e-6)
    assert_allclose(sj.assemble(PLANE, jnp.asarray, X[:1]).mass, np.outer(X[0], X[0]), 1e-6)
    assert PLANE.pairwise(X[:1]).tolist() == [[0]]
    assert W2.pairwise(Measure.from_images(PIXELS[:1]).normalized()).tolist() == [[0]]


def test_duplicates_and_constant_labels():
    assert_allclose(sj.fit(PLANE, X, np.full(40, 7.5)).predict(X), 7.5)
    assert_allclose(sj.fit(PLANE, 0 * X, Y).predict(X), Y.mean(), 1e-5)
    twice = np.tile(np.arange(20), 2)
    assert_allclose(sj.fit(PLANE, X[twice], Y[twice]).predict(X[:20]), Y[:20], atol=0.01 * Y.std())
    once = sj.assemble(PLANE, FOURIER, X, np.float32(np.arange(40) < 20))
    assert_allclose(sj.assemble(PLANE, FOURIER, X[twice], np.ones(40)).mass, once.mass, atol=1e-6)
    assert W2.distance(Measure(X[twice]), Measure(X, (np.arange(40) < 20) / 20)) < 0.05


@pytest.mark.parametrize("unit", [1e-6, 1e6], ids=["kilometres", "millimetres"])
def test_the_unit_of_length_does_not_matter(unit):
    x = unit * X
    assert_allclose(sj.fit(PLANE, x, Y).predict(x), clean()[0], atol=2e-3 * Y.std())
    assert_allclose(PLANE.pairwise(x), unit * clean()[4], 1e-4)
    assert_allclose(W2.distance(Measure(x, Y).normalized(), Measure(x)), unit * clean()[6], 1e-5)
    spectra = [
        sj.spectrum(PLANE, u * X, 3, basis=bases.Fourier(2, 1, period=200 * u)) for u in (1, unit)
    ]
    assert_allclose(unit**2 * spectra[1].eigenvalues, spectra[0].eigenvalues, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-6, 1e6], ids=["kilometres", "millimetres"])
def test_the_unit_of_length_on_the_globe_and_for_images(unit):
    def results(unit):
        radius, mus = 6371 * unit, Measure.from_images(PIXELS, spacing=unit)
        globe, x = spaces.Sphere(2, radius=radius), directions(np.random.default_rng(0), 40, 3)
        labels, shapes = np.sin(3 * x[:, 0]) + 0.1 * np.cos(np.arange(40) ** 2), mus.normalized()
        return [
            sj.fit(globe, radius * x, labels).predict(radius * x[:, ::-1]),
            globe.pairwise(radius * x) / radius,
            sj.fit(W2, shapes[:5], labels[:5]).predict(shapes),
            W2.transport(shapes, shapes[0], solver=spaces.Sinkhorn(rtol=1e-3)).cost / unit**2,
            spaces.HellingerKantorovich(PLANE, unit).distance(mus, mus[0]) / 40,
        ]

    for actual, expected in zip(results(unit), results(1.0), strict=True):
        assert_allclose(actual, expected, atol=5e-3)


def test_features_of_very_different_scale():
    x = X * [1e6, 1e-4]
    assert_allclose(sj.fit(PLANE, x, Y).predict(x), clean()[0], atol=0.01 * Y.std())


def changed(array, index, value):
    array = np.array(array, float)
    array[index] = value
    return array


NAN, DEGREES = changed(X, (7, 1), np.nan), X - 20
IMAGES, BLANK = Measure.from_images(PIXELS).normalized(), changed(PIXELS, 4, 0)
NOT_FINITE, LATLON = r"\[7, 1\] is nan, .*; drop, fill", r" has shape \(40, 2\).*from_latlon"
MANY = np.zeros((2_000_000, 2), np.float32)
TOO_LARGE = r" would take [\d,.]+ GB, but there is room for [\d,.]+ GB; "
ERRORS = {
    r"measure\[4\] has no mass .*; drop it": lambda: Measure.from_images(BLANK).normalized(),
    r"mus\[4\] has mass 0": lambda: W2.transport(
        Measure(IMAGES.points, changed(IMAGES.weights, 4, 0)), IMAGES[0]
    ),
    r"images\[2, 1, 0\] is nan": lambda: Measure.from_images(changed(PIXELS, (2, 1, 0), np.nan)),
    r"images\[2, 1, 0\] is negative": lambda: Measure.from_images(changed(PIXELS, (2, 1, 0), -1)),
    r"images has shape .* colour": lambda: Measure.from_images(np.ones((2, 4, 4, 3))),
    "^x" + NOT_FINITE: lambda: sj.fit(PLANE, NAN, Y),
    "x" + NOT_FINITE: lambda: sj.fit(PLANE, X, Y).predict(NAN),
    "(x)" + NOT_FINITE: lambda: sj.assemble(PLANE, waves, NAN),
    "^(x)" + NOT_FINITE: lambda: sj.spectrum(PLANE, NAN, 3),
    "y" + NOT_FINITE: lambda: PLANE.distance(X, NAN),
    "ys" + NOT_FINITE: lambda: PLANE.pairwise(X, NAN),
    "points" + NOT_FINITE: lambda: Measure(NAN),
    r"y\[3\] is nan": lambda: sj.fit(PLANE, X, pd.Series(changed(Y, 3, np.nan), dtype="Float64")),
    r"weights\[3\] is negative \(-1\); give": lambda: Measure(X, changed(Y, 3, -1)),
    r"weights\[5\] is negative": lambda: sj.assemble(PLANE, waves, X, changed(Y, 5, -1)),
    r"y has shape \(39,\), but must have one row for each": lambda: sj.fit(PLANE, X, Y[1:]),
    r"weights has shape \(39,\), but x has 40": lambda: sj.assemble(PLANE, waves, X, Y[1:]),
    r"weights has shape \(39,\), but points": lambda: Measure(X, Y[1:]),
    r"'x': 40, 'y': 39}; for all pairs, use pairwise": lambda: PLANE.distance(X, X[1:]),
    r"'mus': 6, 'nus': 5}; for all pairs, use pairwise": lambda: W2.transport(IMAGES, IMAGES[1:]),
    "x" + LATLON: lambda: sj.fit(SPHERE, DEGREES, Y),
    "^x" + LATLON: lambda: sj.spectrum(SPHERE, DEGREES, 4),
    "xs" + LATLON: lambda: SPHERE.pairwise(DEGREES),
    "2,000,000 points" + TOO_LARGE + "take a block": lambda: PLANE.pairwise(MANY),
    "1,000,000 points" + TOO_LARGE: lambda: W2.pairwise(Measure(MANY[::2, None])),
    "functions" + TOO_LARGE + "assemble and fit never form it": lambda: sj.design_matrix(
        lambda x: jnp.zeros(16_000), np.zeros(2**25, np.uint8)
    ),
    "penalties" + TOO_LARGE: lambda: sj.fit(PLANE, X, Y, lambda x: jnp.ones(16_000), np.ones(9999)),
    "clouds padded to the largest" + TOO_LARGE: lambda: Measure.from_clouds(
        [np.zeros((2**13, 2**12), np.uint8)] + [np.zeros((1, 2**12))] * 2**13
    ),
}


@pytest.mark.parametrize("message", ERRORS)
def test_an_error_names_the_argument_the_index_and_the_remedy(message):
    with pytest.raises(ValueError, match=message):
        ERRORS[message]()


def test_a_plan_too_large_for_memory_is_refused():
    line = spaces.Wasserstein(spaces.Euclidean(1))
    mu, nu = (Measure(np.arange(2**20) + shift) for shift in (0, 1))
    with pytest.raises(ValueError, match=rf"{TOO_LARGE}.* use .gradient"):
        line.transport(mu, nu).plan()


def test_another_grid_is_refused_only_where_the_basis_depends_on_it():
    labels = IMAGES.weights[:, 0]
    by_pixel = sj.fit(W2, IMAGES, labels, lambda mu: mu.weights[:4], 0.1)
    by_moment = sj.fit(W2, IMAGES, labels, lambda mu: mu.weights @ mu.points, 0.1)
    assert_allclose(by_pixel.predict(IMAGES), labels, atol=1e-5)
    for pixels, spacing in [(PIXELS.mT, None), (PIXELS, 1), (PIXELS[:, 1:], None)]:
        other = Measure.from_images(pixels, spacing=spacing).normalized()
        for ask, x in [(by_pixel.predict, other), (by_pixel, other[0])]:
            with pytest.raises(ValueError, match=r"x is on another grid .*; resample x"):
                ask(x)
        expected = other.weights @ other.points @ by_moment.coefficients
        assert_allclose(by_moment.predict(other), expected, atol=1e-5)
