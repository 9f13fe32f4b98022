import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

from sobolevjax import bases, spaces
from sobolevjax.estimators import SobolevRegressor
from tests import shapes

PLANE = spaces.Euclidean(2)
WASSERSTEIN = spaces.Wasserstein(PLANE)
IMAGES = load_digits().images[:40]
PIXELS = IMAGES.reshape(40, 64)
HEIGHTS = IMAGES.sum(axis=2) @ (np.arange(8) + 0.5) / 8 / PIXELS.sum(axis=1)


def first_moments(mu):
    return mu.integrate(lambda p: p)


@pytest.mark.slow
def test_the_checks_of_scikit_learn():
    check_estimator(SobolevRegressor(), on_skip=None)
    check_dataframe_column_names_consistency("SobolevRegressor", SobolevRegressor())


def test_weighted_rows_minimise_the_functional(rng):
    x, y, weights = rng.normal(size=(30, 2)), rng.normal(size=30), rng.integers(4, size=30)
    model = SobolevRegressor(basis=bases.Linear(np.eye(2)), lam=0.3)
    # The gradient of a linear function is its coefficients, so this is ridge regression.
    shares = weights / weights.sum()
    exact = x @ np.linalg.solve((shares * x.T) @ x + 0.3 * np.eye(2), (shares * x.T) @ y)
    weighted = model.fit(x, y, sample_weight=weights).predict(x)
    np.testing.assert_allclose(weighted, exact, atol=1e-5)
    repeated = model.fit(x.repeat(weights, axis=0)[::-1], y.repeat(weights)[::-1]).predict(x)
    np.testing.assert_array_equal(repeated, weighted)


def test_a_search_on_the_sphere_from_a_data_frame_survives_pickling():
    frame = pd.DataFrame(5 * shapes.sphere(60), columns=["x", "y", "z"])
    y = frame.x * frame.z / 25
    model = SobolevRegressor(spaces.Sphere(2), basis=bases.SphericalHarmonics(2))
    grid = {"sobolevregressor__lam": [1.0, 1e-6]}
    search = GridSearchCV(make_pipeline(Normalizer(), model), grid, cv=2, refit=False)
    assert search.fit(frame, y).best_params_ == {"sobolevregressor__lam": 1e-6}
    pipeline = search.estimator.set_params(**search.best_params_).fit(frame[:30], y[:30])
    restored = pickle.loads(pickle.dumps(pipeline))
    np.testing.assert_allclose(restored.predict(frame[30:]), y[30:], atol=1e-3)


def test_measures_as_rows_as_images_and_as_a_batch():
    model = SobolevRegressor(WASSERSTEIN, basis=first_moments, lam=0, image_shape=(8, 8))
    by_rows = make_pipeline(Normalizer("l1"), model).fit(PIXELS[:20], HEIGHTS[:20])
    np.testing.assert_allclose(by_rows.predict(PIXELS[20:]), HEIGHTS[20:], atol=1e-5)
    model.set_params(image_shape=None)
    images = IMAGES / IMAGES.sum(axis=(1, 2), keepdims=True)
    for X in images, spaces.Measure.from_images(images):
        assert cross_val_score(model, X, HEIGHTS, cv=2, error_score="raise").min() > 0.9999


@pytest.mark.slow
def test_clouds_and_measures_with_covariates(rng):
    clouds = [rng.normal(size=(3 + i % 2, 2)) for i in range(20)]
    model = SobolevRegressor(WASSERSTEIN, basis=first_moments, lam=0)
    y = [cloud[:, 1].mean() for cloud in clouds]
    measures = [spaces.Measure(cloud) for cloud in clouds]
    np.testing.assert_allclose(model.fit(measures, y).predict(measures), y, atol=1e-5)

    space = spaces.Product(spaces.Hellinger(PLANE), spaces.Euclidean(1))
    model = SobolevRegressor(space, basis=lambda p: p[0].mass * p[1], lam=0, image_shape=(8, 8))
    table = np.c_[PIXELS, rng.normal(size=40)]
    y = PIXELS.sum(axis=1) * table[:, -1]
    np.testing.assert_allclose(model.fit(table, y).predict(table), y, rtol=1e-4)


@pytest.mark.slow
def test_the_default_basis_on_flattened_rotations_survives_pickling():
    table = Rotation.random(200, rng=0).as_matrix().reshape(200, 9)
    model = SobolevRegressor(spaces.SO(3)).fit(table[:150], table[:150, 1])
    assert pickle.loads(pickle.dumps(model)).score(table[150:], table[150:, 1]) > 0.98


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"space": spaces.Sphere(2)}, PIXELS[:, :2], "from_latlon"),
        ({"space": spaces.Sphere(2)}, PIXELS[:, 2:5], r"X\[0\] is off the sphere"),
        ({"space": spaces.SO(3)}, PIXELS, "X has 64 columns, but a point of SO takes 9"),
        ({"space": WASSERSTEIN}, PIXELS, "image_shape is missing"),
        ({"space": WASSERSTEIN}, IMAGES, r"X\[0\] has mass 294.*Normalizer"),
        ({"space": spaces.Hellinger(PLANE)}, -IMAGES, r"X\[0, 0, 2\] is negative"),
        ({"space": WASSERSTEIN, "image_shape": (4, 16)}, IMAGES, r"image_shape is \(4, 16\)"),
        ({"space": "sphere"}, PIXELS, "space must be a space"),
        ({}, spaces.Measure.from_images(IMAGES), "X holds measures"),
        ({"lam": [0.1, 1]}, PIXELS, "lam must be one number"),
        ({}, PIXELS[:5], "inconsistent numbers of samples"),
    ],
)
def test_bad_input_is_named(options, X, message):
    with pytest.raises(ValueError, match=message):
        SobolevRegressor(**options).fit(X, HEIGHTS)
