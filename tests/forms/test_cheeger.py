import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sobolevjax as sj
from sobolevjax import bases, spaces
from sobolevjax.forms import Cheeger

LINE, PLANE = spaces.Euclidean(1), spaces.Euclidean(2)
ANGLES = np.arange(200) * 2 * np.pi / 200
RING = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])


def affine(x):
    return jnp.append(1, x[:2])


def spectrum(*arguments, **options):
    return np.asarray(sj.assemble(*arguments, **options).diagonalize().eigenvalues)


def test_the_circle_in_the_plane_has_eigenvalue_2_before_and_1_after():
    np.testing.assert_allclose(spectrum(PLANE, affine, RING), [0, 2, 2], atol=1e-4)
    np.testing.assert_allclose(spectrum(PLANE, affine, RING, cheeger=True), [0, 1, 1], atol=1e-4)


@pytest.mark.parametrize(("degree", "values"), [(3, [1, 8, 18]), (5, [1, 4, 9, 32, 50])])
def test_polynomials_on_the_circle_relax_to_the_cheeger_energy(degree, values):
    found = spectrum(PLANE, bases.Polynomial(RING, degree), RING)
    np.testing.assert_allclose(found[np.isfinite(found)], [0, *np.repeat(values, 2)], 2e-3, 1e-4)


def test_a_small_circle_on_the_sphere():
    x = np.column_stack([0.6 * RING, np.full(200, 0.8)])
    found = spectrum(spaces.Sphere(2), affine, x, cheeger=True)
    np.testing.assert_allclose(found, [0, 1 / 0.36, 1 / 0.36], atol=1e-3)


def test_translates_in_wasserstein_space_have_2_in_place_of_2_and_a_half():
    from scipy.special import ndtri

    shifts = ndtri((np.arange(1000) + 0.5) / 1000)
    atoms = np.linspace(-1, 1, 10) / np.linspace(-1, 1, 10).std() / 2
    x = spaces.Measure((shifts[:, None] + atoms)[..., None], np.full((1000, 10), 0.1))
    basis = spaces.Cylinder(jnp.asarray, lambda t: jnp.concatenate([t**0, t, t**2]))
    space = spaces.Wasserstein(LINE)
    np.testing.assert_allclose(spectrum(space, basis, x), [0, 1, 2.5], 0.025, 1e-4)
    np.testing.assert_allclose(spectrum(space, basis, x, cheeger=True), [0, 1, 2], 0.04, 1e-4)


def test_data_that_fill_the_space_keep_their_energy(rng):
    forms = sj.assemble(PLANE, affine, rng.normal(size=(200, 2)), cheeger=True)
    np.testing.assert_allclose(forms.stiffness, np.diag([0, 1, 1]), atol=1e-5)


def test_truncation_scales_the_whole_matrix():
    """Γ = x² [[1, 2], [2, 4]], whose entries, if clipped, would give a negative eigenvalue."""
    x = (np.arange(1000)[:, None] + 0.5) / 1000

    def basis(t):
        return jnp.concatenate([t**2 / 2, t**2])

    def energy(x, weights=None, points=None):
        field = Cheeger(epsilon=0.1, tangents=False, points=points)
        return sj.assemble(LINE, basis, x, weights, cheeger=field).stiffness / np.outer(
            *[[1, 2]] * 2
        )

    np.testing.assert_allclose(jax.jit(energy)(x), 0.324, atol=2e-4)
    np.testing.assert_allclose(energy(x, points=x / 2), 0.45**3 / 3 + 0.55 * 0.45**2, atol=2e-4)
    np.testing.assert_allclose(energy(x, weights=2 * x[:, 0]), 0.9**2 / 2 + 0.09, atol=3e-4)


def test_a_fit_penalises_only_the_slope_along_the_data():
    @jax.jit
    def shrunk(y):
        return sj.fit(PLANE, RING[::20], y, affine, 1.0, unlabeled=RING, cheeger=True)

    fit = shrunk(RING[::20, 0])
    np.testing.assert_allclose(fit.coefficients, [0, 1 / 2, 0], atol=1e-4)
    assert fit.energy == pytest.approx(1 / 8, rel=1e-3)
    with pytest.raises(ValueError, match="must not be traced"):
        jax.jit(lambda x: sj.assemble(PLANE, affine, x, cheeger=True))(RING)


def test_a_fit_ignores_the_normal_part_of_given_gradients():
    gradients = np.array([1, 0]) + 5 * RING[:, :1] * RING
    fit = sj.fit(PLANE, RING, RING[:, 0], affine, 1.0, gradients=gradients, cheeger=True)
    np.testing.assert_allclose(fit.coefficients, [0, 1, 0], atol=1e-4)


def test_bad_options_are_named():
    with pytest.raises(ValueError, match="epsilon must be"):
        Cheeger(epsilon=1)
    with pytest.raises(ValueError, match="cheeger must be True, False or"):
        sj.assemble(PLANE, affine, RING, cheeger=0.1)
    with pytest.raises(ValueError, match="dim is 3"):
        sj.assemble(PLANE, affine, RING, cheeger=Cheeger(dim=3))
