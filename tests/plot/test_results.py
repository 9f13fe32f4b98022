import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sobolevjax as sj
from sobolevjax import plot, spaces
from tests import shapes


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def chain_through(manifold, samples):
    samples = np.asarray(samples, np.float32)[:, None]
    return sj.walks.Chain(sj.walks.Walk(manifold, 0.1), samples, np.ones(1), 0, burn_in=10, thin=2)


def test_spectra_share_axes_and_keep_their_labels():
    ax = plot.spectrum(sj.spectrum(spaces.Sphere(2), k=4), exact=[0, 1, 2], label="_mine")
    plot.spectrum([0, 3], label=r"$\nonsense$", ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), [0, 2, 2, 2])
    assert_allclose(ax.patches[0].get_data().values, [0, 1, 2])
    assert legend(ax) == ["_mine", r"$\nonsense$", "exact"]


def test_classes_are_named_as_they_are(rng):
    points, names = rng.normal(size=(4, 3)), pd.Series(["_b", "$5_$", "_b", "_child1"])
    ax = plot.embedding(points, labels=names)
    assert legend(ax) == ["$5_$", "_b", "_child1"]
    assert_allclose(ax.collections[1].get_offsets(), points[[0, 2], :2])
    assert legend(plot.embedding(points, labels=[10, 9, 10, 2])) == ["2", "9", "10"]


def test_thumbnails_show_their_own_points_and_do_not_overlap(rng):
    points, images = rng.normal(size=(300, 2)) * [1, 1e3], rng.random((300, 4, 6))
    ax = plot.embedding(points, values=points[:, 0], images=images, thumbnails=15)
    ax.figure.canvas.draw()
    assert len(ax.artists) == 15
    boxes = [thumbnail.get_window_extent() for thumbnail in ax.artists]
    for thumbnail, box in zip(ax.artists, boxes, strict=True):
        (index,) = np.flatnonzero((points == thumbnail.xy).all(axis=1))
        assert_allclose(thumbnail.offsetbox.get_data(), images[index])
        assert box.count_overlaps(boxes) == 1


def test_the_validation_curve_of_one_mode():
    ring, lam = shapes.ring(16), np.array([1, 0, 0.1])
    fit = sj.fit(spaces.Sphere(1), ring, ring[:, 0], sj.bases.Linear(np.eye(2)), lam)
    ax = plot.validation_curve(fit, ring, ring[:, 0] / 1.1)
    lam.sort()
    errors = (1 / (1 + lam) - 1 / 1.1) ** 2 / 2
    assert_allclose(ax.lines[0].get_xydata(), np.c_[lam, errors], atol=1e-6)
    assert ax.collections[0].get_offsets()[0, 0] == pytest.approx(0.1)
    assert ax.get_xscale() == "symlog"


@pytest.mark.parametrize("validation", [None, np.array([5.0, 3, 4])])
def test_history(validation):
    course = sj.neural.History(np.array([0, 10, 20]), np.array([4.0, 2, 1]), validation, 10)
    *curves, kept = plot.history(course).lines
    assert_allclose(curves[0].get_xydata(), [[0, 4], [10, 2], [20, 1]])
    assert [list(curve.get_ydata()) for curve in curves[1:]] == [[5, 3, 4]] * (len(curves) - 1)
    assert len(curves) == 1 + (validation is not None)
    assert list(kept.get_xdata()) == [10, 10]


def test_predictions_and_their_intervals():
    ax = plot.predictions([101, 102], [[103], [104]], interval=([100, 99], [105, 106]))
    dots, bars = ax.collections
    assert_allclose(dots.get_offsets(), [[101, 103], [102, 104]])
    assert_allclose(bars.get_segments()[1], [[102, 99], [102, 106]])
    assert ax.get_xlim() == ax.get_ylim() == pytest.approx((99, 106), abs=0.5)


def test_paths_are_cut_at_seams():
    gap = [np.nan, np.nan]
    torus = chain_through(spaces.FlatTorus(2, period=[1, 4]), [[0.9, 1], [0.1, 1], [0.1, 2]])
    assert_allclose(plot.paths(torus).lines[0].get_xydata(), [[0.9, 1], gap, [0.1, 1], [0.1, 2]])

    globe = spaces.Sphere(2)
    voyage = chain_through(globe, globe.from_latlon([0, 10], [170, -170]))
    chart = plot.paths(voyage, ax=plt.figure().add_subplot(projection="mollweide"))
    assert_allclose(np.degrees(chart.lines[0].get_xydata()), [[170, 0], gap, [-170, 10]], atol=1e-4)
    assert_allclose(np.transpose(plot.paths(voyage).lines[0].get_data_3d()), voyage.samples[:, 0])


def test_paths_on_a_line_and_in_the_disc():
    line = plot.paths(chain_through(spaces.Euclidean(1), [[5], [7]]))
    assert_allclose(line.lines[0].get_xydata(), [[12, 5], [14, 7]])
    plane, disc = spaces.Hyperbolic(2), [[0, 0.5], [-0.25, 0]]
    ax = plot.paths(chain_through(plane, plane.from_poincare(disc)))
    assert_allclose(ax.lines[0].get_xydata(), disc, atol=1e-6)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.predictions([1, 2], [1]), "there are 2 true values"),
        (lambda: plot.predictions([1, 2], [1, np.nan]), r"predicted\[1\] is nan"),
        (lambda: plot.history([1, 2]), "no history of training"),
        (lambda: plot.validation_curve(None, [], []), "several penalties"),
        (lambda: plot.embedding(np.ones((3, 1))), r"\(N, m\) with m ≥ 2"),
        (lambda: plot.embedding(np.eye(30), labels=range(30)), "pass numbers as values="),
        (lambda: plot.embedding(np.eye(3), images=np.ones((3, 64))), r"must be \(3, H, W\)"),
        (lambda: plot.spectrum([1], ax=[]), "ax must be one matplotlib Axes"),
    ],
)
def test_bad_input_is_named_before_a_figure_is_made(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
    assert not plt.get_fignums()
