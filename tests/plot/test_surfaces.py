import numpy as np
import pytest
from numpy.testing import assert_allclose

import sobolevjax as sj
from sobolevjax import plot, spaces
from tests import shapes


def position(p):
    return p


def test_a_map_has_east_to_the_right_and_north_above():
    globe = spaces.Sphere(2, radius=2)
    place = globe.from_latlon([30], [90])
    ax = plot.sphere_map(position, component=1, space=globe, points=place, values=[0.5])
    cells, marks = ax.collections
    corners = cells.get_coordinates()
    longitude, latitude = np.moveaxis(corners[:-1, :-1] + corners[1:, 1:], -1, 0) / 2
    assert_allclose(cells.get_array(), 2 * np.cos(latitude) * np.sin(longitude), atol=1e-5)
    assert_allclose(marks.get_offsets(), [[np.pi / 2, np.pi / 6]], atol=1e-6)
    assert marks.get_clim() == cells.get_clim()


def test_a_globe_is_red_where_the_function_is_high():
    ax = plot.sphere(position, component=2, label="$z_$")
    ax.view_init(elev=0)
    ax.figure.canvas.draw()
    pixels = np.asarray(ax.figure.canvas.buffer_rgba(), float)
    left, bottom, width, height = ax.bbox.bounds
    rows = len(pixels) - (bottom + height * np.array([0.75, 0.25])).astype(int)
    north, south = pixels[rows, int(left + width / 2)]
    assert north[0] > north[2] + 30
    assert south[2] > south[0] + 30
    assert ax.figure.axes[1].get_ylabel() == "$z_$"


def test_a_spectrum_brings_its_own_sphere():
    s = sj.spectrum(spaces.Sphere(2, radius=3), k=4)
    cells = plot.sphere_map(s, component=2).collections[0]
    assert_allclose(cells.get_clim(), [-(3**0.5), 3**0.5], rtol=1e-3)


def test_a_mesh_takes_values_or_a_function():
    vertices, faces = shapes.square(3)
    flat = plot.mesh(spaces.Mesh(vertices[:, :2], faces), position, component=1)
    assert_allclose(flat.collections[0].get_array(), vertices[:, 1], atol=1e-6)
    solid = plot.mesh(spaces.Mesh(vertices, faces), vertices[:, 0], cmap="gray", limits=(0, np.pi))
    solid.figure.canvas.draw()
    greys = np.sort(solid.collections[0].get_facecolor()[:, 0])
    means = np.sort(vertices[faces, 0].mean(axis=1))
    assert_allclose(greys / greys.max(), means / means.max(), atol=0.01)  # one plane, one light


def test_bad_input_is_named():
    square = spaces.Mesh(*shapes.square(3))
    with pytest.raises(ValueError, match="f has 3 values at each point; choose one"):
        plot.sphere(position)
    with pytest.raises(ValueError, match="component is 3, but f has 3"):
        plot.sphere_map(position, component=3)
    with pytest.raises(ValueError, match=r"function on Sphere\(2\)"):
        plot.sphere(position, space=spaces.FlatTorus(2))
    with pytest.raises(ValueError, match="there are 9 vertices"):
        plot.mesh(square, np.ones(8))
    with pytest.raises(ValueError, match=r"f\[0\] is nan"):
        plot.mesh(square, np.full(9, np.nan))
