import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

from sobolevjax import spaces
from sobolevjax.estimators import SpectralEmbedding
from tests import shapes

RING = shapes.ring(120)


def test_the_checks_of_scikit_learn():
    check_estimator(SpectralEmbedding(), on_skip=None)
    check_dataframe_column_names_consistency("SpectralEmbedding", SpectralEmbedding())


def test_a_ring_embeds_as_a_circle_at_new_points_too():
    frame = pd.DataFrame(shapes.lifted(RING, 3), columns=["a", "b", "c"], index=range(5, 125))
    model = SpectralEmbedding().set_output(transform="pandas").fit(frame[::2])
    np.testing.assert_allclose(model.eigenvalues_, 1, rtol=0.01)
    placed = pickle.loads(pickle.dumps(model)).transform(frame[1::2])
    assert list(placed.columns) == ["spectralembedding0", "spectralembedding1"]
    assert list(placed.index) == list(range(6, 125, 2))
    np.testing.assert_allclose(np.linalg.norm(placed, axis=1), 2**0.5, rtol=0.01)


@pytest.mark.parametrize("space", [None, "precomputed"])
def test_a_search_finds_how_many_eigenfunctions_a_target_needs(space, rng):
    ring = RING[rng.permutation(len(RING))]
    pipeline = make_pipeline(SpectralEmbedding(space=space, measure="volume"), LinearRegression())
    search = GridSearchCV(pipeline, {"spectralembedding__n_components": [2, 4]}, cv=3)
    search.fit(ring if space is None else cdist(ring, ring), ring[:, 0] * ring[:, 1])
    assert search.best_params_ == {"spectralembedding__n_components": 4}
    assert search.best_score_ > 0.9


@pytest.mark.slow
def test_images_of_a_moving_dot_are_ordered_by_the_wasserstein_distance():
    images = np.eye(30).reshape(30, 1, 30)
    space = spaces.Wasserstein(spaces.Euclidean(2))
    model = SpectralEmbedding(1, space=space, method="graph", neighbors=4)
    wave = np.cos(np.pi * (np.arange(30) + 0.5) / 30)
    assert abs(np.corrcoef(model.fit_transform(images)[:, 0], wave)[0, 1]) > 0.99
    np.testing.assert_allclose(model.transform(images[3:9]), model.embedding_[3:9], atol=1e-4)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="n_components must be an integer of at least 1"):
        SpectralEmbedding(0).fit(RING)
    with pytest.raises(ValueError, match=r"2 sample.*a minimum of 3"):
        SpectralEmbedding().fit(RING[:2])
    with pytest.raises(ValueError, match="space must be a space"):
        SpectralEmbedding(space="euclidean").fit(RING)
