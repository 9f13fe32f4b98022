import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sobolevjax as sj
from sobolevjax import bases, spaces
from tests import reference
from tests.examples import PROBLEMS, ridge


def assert_same_forms(forms, expected, tolerance=1e-5):
    for actual, wanted in zip((forms.mass, forms.stiffness), expected, strict=True):
        assert_allclose(actual, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())


@pytest.mark.parametrize("name", PROBLEMS)
def test_every_path_agrees_with_plain_autodiff(rng, name):
    space, basis, x = PROBLEMS[name](rng, 60)
    weights = rng.random(60)
    expected = reference.forms(space, basis, x, weights)
    assert_same_forms(sj.assemble(space, basis, x, weights), expected)


def test_many_functions_and_several_chunks(rng):
    space, basis, x = spaces.Euclidean(3), ridge(rng, 777, 3), rng.normal(size=(4099, 3))
    forms = sj.assemble(space, basis, x)
    assert_same_forms(forms, reference.forms(space, basis, x))
    design = np.asarray(sj.design_matrix(basis, x))
    assert_allclose(design.T @ design, forms.mass, atol=1e-5)


def test_rounding_does_not_build_up_over_many_samples():
    x = np.full((4_000_000, 1), 0.1, np.float32)
    forms = sj.assemble(spaces.Euclidean(1), lambda x: jnp.append(x, 1), x)
    assert_same_forms(forms, ([[0.01, 0.1], [0.1, 1]], [[1, 0], [0, 0]]), 2e-5)


def test_forms_of_parts_add_up(rng):
    space, basis, x = PROBLEMS["ridge"](rng, 60)
    pooled = sj.assemble(space, basis, x[:20]) + sj.assemble(space, basis, x[20:])
    assert pooled.weight == 60
    assert_same_forms(pooled, reference.forms(space, basis, x))


@pytest.mark.parametrize("name", ["ridge", "radial in 12 dimensions", "hk images"])
def test_derivatives_in_the_points_and_the_basis(rng, float64, name):
    space, basis, x = reference.cast(PROBLEMS[name](rng, 20), np.float64)
    probe = rng.normal(size=sj.assemble(space, basis, x).mass.shape)

    @jax.jit
    def summary(t):
        changed, moved = jax.tree.map(lambda a: a * (1 + t * jnp.cos(a)), (basis, x))
        forms = sj.assemble(space, changed, moved)
        return jnp.sum(probe * (forms.mass + forms.stiffness))

    assert_allclose(jax.grad(summary)(0.0), (summary(1e-6) - summary(-1e-6)) / 2e-6, 1e-6)


@pytest.mark.parametrize(
    ("basis", "message"),
    [
        (jnp.log, r"x\[1\] is a point at which basis is not finite"),
        (jnp.sqrt, r"x\[1\] is a point at which the gradient of basis is not finite"),
        (lambda x: jnp.outer(x, x), "basis must map one point to a real vector"),
        (lambda x: 1e30 * x, "overflow"),
        (np.ones(3), "basis must be a function"),
        (bases.Fourier(2, 1), "one point with 2 coordinates"),
    ],
)
def test_a_bad_basis_is_named(basis, message):
    with pytest.raises(ValueError, match=message):
        sj.assemble(spaces.Euclidean(1), basis, [1.0, 0.0, 2.0])
