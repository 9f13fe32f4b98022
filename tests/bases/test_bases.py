import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist, pdist
from sklearn.gaussian_process.kernels import RBF, Matern

import sobolevjax as sj
from sobolevjax import bases, spaces
from tests.examples import directions


def values(basis, x):
    return np.asarray(sj.design_matrix(basis, x)) * len(x) ** 0.5


@pytest.mark.parametrize(
    ("family", "rule", "data"),
    [
        ("legendre", np.polynomial.legendre.leggauss, [-1, 1]),
        ("hermite", np.polynomial.hermite_e.hermegauss, [-1, 1]),
    ],
)
def test_polynomials_are_orthonormal_at_the_scale_of_the_data(family, rule, data):
    nodes, weights = rule(7)
    grid = np.stack(np.meshgrid(nodes, nodes, nodes), axis=-1).reshape(-1, 3)
    scale, shift = np.array([1e-3, 1, 50]), np.array([0, 3, -200])
    basis = bases.Polynomial(np.outer(data, scale) + shift, 5, family=family)
    weights = np.einsum("i,j,k->ijk", weights, weights, weights).ravel()
    forms = sj.assemble(spaces.Euclidean(3), basis, grid * scale + shift, weights)
    assert_allclose(forms.mass, np.eye(math.comb(8, 3)), atol=2e-5)


def test_fourier_functions_are_orthonormal_eigenfunctions():
    axis = np.arange(8) / 8
    grid = np.stack(np.meshgrid(axis * 2 * np.pi, axis * np.pi), axis=-1).reshape(-1, 2)
    basis = bases.Fourier(2, 2, period=[2 * np.pi, np.pi])
    forms = sj.assemble(spaces.Euclidean(2), basis, grid)
    assert_allclose(forms.mass, np.eye(13), atol=1e-5)
    energies = np.repeat(basis.frequencies**2 @ [1, 4], 2)
    assert sorted(energies) == [1, 1, 4, 4, 4, 4, 5, 5, 5, 5, 16, 16]
    assert_allclose(forms.stiffness, np.diag([0, *energies]), atol=1e-4)


@pytest.mark.parametrize(("d", "degree"), [(1, 6), (2, 0), (2, 40), (3, 5), (4, 3)])
def test_harmonics_obey_the_addition_theorem(rng, d, degree):
    x = np.vstack([directions(rng, 6, d + 1), np.eye(d + 1)[-1]])
    table, cosines = values(bases.SphericalHarmonics(degree, d=d), 3 * x), np.clip(x @ x.T, -1, 1)
    np.fill_diagonal(cosines, 1)
    begin = 0
    for order in range(degree + 1):
        count = math.comb(order + d, d) - (math.comb(order + d - 2, d) if order > 1 else 0)
        zonal = scipy.special.eval_jacobi(order, d / 2 - 1, d / 2 - 1, cosines)
        block = table[:, begin : begin + count]
        assert_allclose(block @ block.T / count, zonal / zonal[0, 0], atol=3e-5)
        begin += count
    assert begin == table.shape[1]


def test_harmonics_have_their_energy_at_the_pole():
    basis = bases.SphericalHarmonics(3)
    gamma = jax.jit(lambda x: spaces.Sphere(2).gamma(basis, basis, x))(jnp.array([0.0, 0.0, 1.0]))
    assert_allclose(np.trace(gamma), sum((2 * k + 1) * k * (k + 1) for k in range(4)), 1e-5)


@pytest.mark.parametrize("d", [2, 20])
@pytest.mark.parametrize(
    ("name", "kernel"),
    [
        ("gaussian", RBF(3)),
        ("matern32", Matern(3, nu=1.5)),
        ("matern52", Matern(3, nu=2.5)),
        ("multiquadric", lambda x, y: np.hypot(1, cdist(x, y) / 3)),
    ],
)
def test_radial_functions_far_from_the_origin(rng, d, name, kernel):
    x = (1e4 + rng.normal(size=(30, d))).astype(np.float32)
    expected = kernel(x.astype(float), x[:9].astype(float))
    assert_allclose(values(bases.Radial(x[:9], 3, kernel=name), x), expected, atol=2e-6)


@pytest.mark.parametrize("d", [2, 10])
@pytest.mark.parametrize(("name", "curvature"), [("matern32", 3), ("matern52", 5 / 3)])
def test_matern_functions_have_their_curvature_at_the_centre(d, name, curvature):
    basis = bases.Radial(np.zeros((1, d)), 2, kernel=name)
    hessian = jax.jit(jax.hessian(basis))(jnp.zeros(d))[0]
    assert_allclose(hessian, -curvature / 4 * np.eye(d), atol=1e-6)


def test_chosen_centres_cover_the_data_without_crowding(rng):
    x = rng.random((200, 2)) ** 2
    basis = bases.Radial.from_data(x, 50)
    spacing = pdist(basis.centers).min()
    assert_allclose(basis.width, spacing, 2e-3)
    assert cdist(x, basis.centers).min(axis=1).max() < 1.06 * spacing


def test_random_fourier_features_approximate_the_gaussian_kernel(rng):
    x = rng.normal(size=(40, 4)) * [1, 10, 100, 0.1] + 50
    table = values(bases.Ridge.random(x, 16_000, activation=jnp.cos, frequency=1.5), x)
    kernel = RBF(2 / 1.5)(x / x.std(axis=0))
    assert_allclose(2 * table @ table.T / 16_000, kernel, atol=0.04)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bases.Polynomial(np.ones((3, 50)), 5), "3,478,761 functions"),
        (lambda: bases.Fourier(30, 30), "at most 16,384"),
        (lambda: bases.Polynomial(np.ones(3), 2.5), "degree must be an integer"),
        (lambda: bases.Radial(np.ones((3, 2)), 0), "width must be positive"),
        (lambda: bases.Radial(np.ones((3, 2)), 1, kernel="cubic"), "kernel must be"),
        (lambda: bases.Radial.from_data(np.ones((3, 2)), 4), "only 3 points"),
        (lambda: bases.Ridge(np.ones((3, 2)), np.ones(2)), r"shapes \(n, k\) and \(n,\)"),
        (lambda: bases.Fourier(2, 1)(np.ones(3)), "one point with 2 coordinates"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
