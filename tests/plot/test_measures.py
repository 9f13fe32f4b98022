import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

from sobolevjax import plot
from sobolevjax.spaces import Measure, MeasureGradient

IMAGE = np.array([[0, 1, 0], [0, 0, 3.0]])


def test_an_image_is_upright_and_in_its_own_units():
    _, ax = plt.subplots()
    assert plot.measure(Measure.from_images(IMAGE, spacing=[2, 10]), ax=ax) is ax
    assert_allclose(ax.images[0].get_array(), IMAGE)
    assert_allclose(ax.images[0].get_extent(), [0, 30, 4, 0])


def test_an_image_whose_pixels_moved_is_a_cloud(rng):
    moved = Measure(rng.random((6, 2)), IMAGE.ravel(), image_shape=(2, 3))
    (dots,) = plot.measure(moved).collections
    assert_allclose(dots.get_offsets(), moved.points[np.array([1, 5])])
    assert dots.get_sizes()[1] == pytest.approx(3 * dots.get_sizes()[0])


def test_atoms_on_a_line_are_stems():
    assert_allclose(plot.measure(Measure([2, 5], [1, 3])).lines[0].get_xydata(), [[2, 1], [5, 3]])


def test_the_arrows_of_an_image_follow_its_rows_and_columns():
    down = np.tile([4.0, 0], (6, 1))
    field = MeasureGradient(down, np.arange(6.0))
    ax = plot.gradient(Measure.from_images(IMAGE, spacing=1), field, scale=0.5)
    (arrows,) = ax.collections
    assert_allclose(arrows.get_offsets(), [[1.5, 0.5], [2.5, 1.5]])
    assert_allclose([arrows.U, arrows.V], [[0, 0], [2, 2]])
    assert ax.yaxis_inverted()
    assert ax.get_ylim()[0] >= 3.5  # the tips are in view
    assert_allclose(ax.images[0].get_array().compressed(), [1, 5])


@pytest.mark.parametrize("d", [1, 2, 3])
def test_the_gradient_at_a_cloud_colours_its_atoms(d, rng):
    mu, values = Measure(rng.normal(size=(5, d))), np.linspace(-1, 2, 5)
    dots = plot.gradient(mu, MeasureGradient(rng.normal(size=(5, d)), values)).collections[0]
    assert_allclose(dots.get_array(), values)
    assert dots.get_clim() == (-2, 2)


def test_bad_input_is_named():
    batch = Measure.from_images([IMAGE, IMAGE])
    with pytest.raises(ValueError, match=r"batch of 2 measures.*mu\[0\]"):
        plot.measure(batch)
    with pytest.raises(ValueError, match="from_images"):
        plot.measure(IMAGE)
    with pytest.raises(ValueError, match=r"field\[i\]"):
        plot.gradient(batch[0], MeasureGradient(np.ones((2, 6, 2)), np.ones((2, 6))))
    with pytest.raises(ValueError, match="projection='3d'"):
        plot.measure(Measure(np.eye(3)), ax=plt.subplots()[1])
