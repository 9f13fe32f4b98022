"""Lemma 3.2 against spectra known in closed form. Gauss rules make the means exact."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import sobolevjax as sj
from sobolevjax import bases, spaces
from sobolevjax.spaces import Cylinder, Euclidean, Measure
from tests import reference

CIRCLE = np.exp(2j * np.pi * np.arange(24) / 24).view(float).reshape(-1, 2)


def product(*rules):
    nodes, weights = (np.array(list(itertools.product(*part))) for part in zip(*rules, strict=True))
    return nodes, weights.prod(axis=1)


def quadratics(k):
    return bases.Polynomial(np.outer([-1, 1], np.ones(k)), 2)


def translates():
    shifts, weights = product(*[scipy.special.roots_hermitenorm(4)] * 2)
    x = Measure(shifts[:, None] / 2 + np.array([[0.3, 0], [-0.1, 0.2], [0, 1]]))
    return spaces.Wasserstein(Euclidean(2)), Cylinder(quadratics(2), lambda x: x), x, weights


def translates_with_second_moment():
    shifts, weights = scipy.special.roots_hermitenorm(4)
    x = Measure(shifts[:, None, None] + np.array([[-0.5], [0.5]]))
    basis = Cylinder(lambda z: z, lambda x: x ** jnp.arange(3))
    return spaces.Wasserstein(Euclidean(1)), basis, x, weights


def gamma_weights():
    masses, weights = product(*(scipy.special.roots_genlaguerre(4, a - 1) for a in (1.5, 3)))
    basis = Cylinder(quadratics(2), lambda x: jnp.append(x, 1 - x))
    return spaces.Hellinger(Euclidean(1)), basis, Measure([0, 1], 2 * masses), weights


def dirichlet_weights():
    # Stick-breaking for a = (1, 2, 3). A function of μ / mass has a centred first variation.
    nodes, weights = product(*(scipy.special.roots_jacobi(4, *ab) for ab in [(4, 0), (2, 1)]))
    u, v = (nodes.T + 1) / 2
    x = Measure([0, 1, 2], np.column_stack([u, (1 - u) * v, (1 - u) * (1 - v)]))
    outer = quadratics(2)
    basis = Cylinder(lambda z: outer(z[1:] / z[0]), lambda x: x ** jnp.arange(3) / 4)
    return spaces.Hellinger(Euclidean(1)), basis, x, weights


def diracs_on_a_circle():
    nodes, weights = product(scipy.special.roots_laguerre(4), (np.arange(24), np.ones(24)))
    x = Measure(CIRCLE[nodes[:, 1].astype(int), None], nodes[:, :1])
    outer = quadratics(2)
    basis = Cylinder(lambda z: outer(z[1:] / jnp.sqrt(z[0])), lambda x: jnp.append(1, x))
    return spaces.HellingerKantorovich(spaces.Sphere(1)), basis, x, weights


@pytest.mark.parametrize(
    ("law", "expected"),
    [
        (translates, [0, 4, 4, 8, 8, 8]),
        (translates_with_second_moment, [0, 1, 2.5]),
        (gamma_weights, [0, 2, 2, 4, 4, 4]),
        (dirichlet_weights, [0, 24, 24, 56, 56, 56]),
        (diracs_on_a_circle, [0, 2, 2, 4, 4, 4]),
    ],
)
def test_galerkin_spectra_of_measures(law, expected):
    assert_allclose(sj.orthogonalize(*law()).energies, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("degree", "expected"), [(1, [2]), (3, [1, 8, 18]), (5, [1, 4, 9, 32, 50])]
)
def test_functions_that_agree_on_the_samples_take_the_least_energy(degree, expected):
    forms = sj.assemble(Euclidean(2), bases.Polynomial(CIRCLE, degree), CIRCLE)
    values, vectors = forms.diagonalize()
    rank = 2 * degree + 1
    assert_allclose(values[:rank], [0, *np.repeat(expected, 2)], rtol=1e-4, atol=1e-5)
    assert np.isinf(values[rank:]).all()
    assert_allclose(vectors.T @ forms.mass @ vectors, np.diag(np.isfinite(values)), atol=1e-4)


def test_an_ill_conditioned_basis_is_orthogonalized(rng):
    x = rng.random((500, 1)).astype(np.float32)
    basis = sj.orthogonalize(Euclidean(1), lambda x: jnp.stack([x[0] ** k for k in range(7)]), x)
    exact = reference.forms(Euclidean(1), bases.Polynomial(x, 6), x)
    expected = scipy.linalg.eigvalsh(exact[1], exact[0])
    assert_allclose(basis.energies, expected, rtol=2e-3, atol=1e-3)
    mass, stiffness = reference.forms(Euclidean(1), basis, x)
    assert_allclose(mass, np.eye(7), atol=2e-3)
    assert_allclose(stiffness, np.diag(expected), atol=2e-3 * expected[-1])


def test_the_sum_of_repeated_eigenvalues_is_differentiable():
    def total(radius):
        space = spaces.Sphere(1, radius=radius)
        forms = sj.assemble(space, bases.SphericalHarmonics(2, d=1), radius * CIRCLE)
        values, vectors = forms.diagonalize()
        return values[1:3].sum() + jnp.sum(vectors[:, 1:3] ** 2)

    assert_allclose(jax.jit(jax.grad(total))(2.0), -4 / 2.0**3, 1e-4)


def test_eigenvectors_are_differentiable(rng, float64):
    a, b, c = (m @ m.T for m in rng.normal(size=(3, 4, 8)))

    def vectors(t):
        return sj.Forms(a + t * c, b - t * c, jnp.ones(())).diagonalize().eigenvectors

    assert_allclose(jax.jacfwd(vectors)(0.0), (vectors(1e-6) - vectors(-1e-6)) / 2e-6, atol=1e-7)


def test_solve_with_several_penalties_and_a_repeated_function(rng):
    x, y = rng.normal(size=(50, 1)), rng.normal(size=(50, 2))
    basis = bases.Polynomial(x, 3) + bases.Polynomial(x, 1)
    forms, design = sj.assemble(Euclidean(1), basis, x), np.asarray(sj.design_matrix(basis, x))
    b, lams = design.T @ y, np.array([0, 0.1])
    mass, stiffness = reference.forms(Euclidean(1), basis, x)
    for lam, w in zip(lams, forms.solve(b, lams), strict=True):
        expected = np.linalg.pinv(mass + lam * stiffness, 1e-10) @ b
        assert_allclose(design @ w, design @ expected, atol=1e-5)
    slope = jax.grad(lambda lam: b[:, 0] @ forms.solve(b[:, 0], lam))(0.1)
    assert_allclose(slope, -expected[:, 0] @ stiffness @ expected[:, 0], 1e-4)
