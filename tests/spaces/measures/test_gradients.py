import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from sobolevjax.spaces import Cylinder, Measure
from tests.examples import MEASURE_SPACES

POINTS = np.array([[0.0, 1.0], [2.0, -1.0], [5.0, 5.0]])
WEIGHTS = np.array([0.25, 0.75, 0.0])
# u = ½ (∫ |x|² dμ)² and ∫ |x|² dμ = 4, so δu = 4 |x|² and ∇δu = 8x.
U = Cylinder(lambda z: z[0] ** 2 / 2, lambda x: jnp.sum(x**2, keepdims=True))
HORIZONTAL, VERTICAL = 64 * 4.0, 16 * (0.25 + 0.75 * 25)
GAMMAS = {"wasserstein": HORIZONTAL, "hellinger": 4 * VERTICAL}
GAMMAS["hk"] = 0.7**2 * HORIZONTAL + 4 * VERTICAL


def plain(mu):
    return (mu.weights @ jnp.sum(mu.points**2, axis=1)) ** 2 / 2


@pytest.mark.parametrize("name", MEASURE_SPACES)
@pytest.mark.parametrize("u", [U, plain])
def test_gamma_and_gradient_in_closed_form(name, u):
    space, mu = MEASURE_SPACES[name], Measure(POINTS, WEIGHTS)
    gamma, gradient = jax.jit(lambda mu: (space.gamma(u, u, mu), space.gradient(u, mu)))(mu)
    assert_allclose(gamma, GAMMAS[name], 1e-6)
    assert_allclose(gradient.horizontal, [[0, 8], [16, -8], [0, 0]], 1e-6)
    assert_allclose(gradient.vertical, [4, 20, 0], 1e-6)
    shared = Measure(POINTS, [WEIGHTS, WEIGHTS]).map(lambda mu: space.gamma(u, u, mu))
    assert_allclose(shared, GAMMAS[name], 1e-6)


def test_first_variation_is_defined_off_the_support():
    variation = U.first_variation(Measure(POINTS, WEIGHTS))
    assert_allclose(variation(jnp.array([3.0, 0.0])), 36)
    assert_allclose(jax.grad(variation)(jnp.array([3.0, 0.0])), [24, 0])


def test_an_infinite_derivative_at_an_empty_atom_does_not_reach_gamma():
    def entropy(mu):
        return jnp.sum(jax.scipy.special.xlogy(mu.weights, mu.weights))

    space, mu = MEASURE_SPACES["hellinger"], Measure(POINTS, WEIGHTS)
    variation = 1 + np.log(WEIGHTS[:2])
    assert_allclose(space.gamma(entropy, entropy, mu), 4 * WEIGHTS[:2] @ variation**2, 1e-6)
    assert_allclose(space.gradient(entropy, mu).vertical, [*variation, 0], 1e-6)


def test_a_function_of_the_support_does_not_see_empty_atoms():
    def rightmost(mu):
        return jnp.max(jnp.where(mu.weights > 0, mu.points[:, 0], -jnp.inf))

    gamma = MEASURE_SPACES["hk"].gamma(rightmost, rightmost, Measure(POINTS, WEIGHTS))
    assert_allclose(gamma, 0.7**2 / 0.75, 1e-6)
