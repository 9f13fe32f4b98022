import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sobolevjax.spaces import Cylinder, Hellinger, Measure, Sinkhorn, Sphere, Wasserstein
from sobolevjax.spaces import HellingerKantorovich as HK
from tests.spaces.transport.problems import LINE, PLANE, cloud, digits, distances

SPACES = {
    "W2": lambda: Wasserstein(PLANE),
    "W1": lambda: Wasserstein(PLANE, p=1),
    "HK": lambda: HK(PLANE, 1.5, solver=Sinkhorn(rtol=1e-9)),
    "He": lambda: Hellinger(PLANE),
}


@pytest.mark.parametrize("name", SPACES)
def test_derivatives_agree_with_finite_differences(float64, rng, name):
    space, mu, nu = SPACES[name](), cloud(rng, 5), cloud(rng, 5)
    moves = rng.normal(size=(2, 5, 2)) * (name != "He")
    growth = rng.normal(size=(2, 5))
    points = mu.points, mu.points if name == "He" else nu.points

    @jax.jit
    def distance(times):
        parts = zip(times, points, (mu.weights, nu.weights), moves, growth, strict=True)
        pair = (Measure(x + t * v, a * jnp.exp(t * r)).normalized() for t, x, a, v, r in parts)
        return space.distance(*pair)

    expected = [(distance(step) - distance(-step)) / 2e-4 for step in 1e-4 * np.eye(2)]
    np.testing.assert_allclose(jax.grad(distance)(jnp.zeros(2)), expected, rtol=1e-3)


@pytest.mark.parametrize("name", ["W2", "HK", "He"])
def test_gamma_is_the_slope_for_the_true_distance(float64, rng, name):
    space, mu = SPACES[name](), cloud(rng, 5)
    u = Cylinder(lambda z: z[0] * jnp.sin(z[1]), jnp.cos)
    gradient, gamma = jax.jit(lambda mu: (space.gradient(u, mu), space.gamma(u, u, mu)))(mu)
    h, v = (rate or 0 for rate in space.rates)

    def quotient(horizontal, vertical):
        nu = Measure(
            mu.points + 1e-4 * h**2 * horizontal, mu.weights * (1 + 1e-4 * v**2 * vertical)
        )
        return abs(u(nu) - u(mu)) / space.transport(mu, nu, solver=Sinkhorn(rtol=1e-5)).cost ** 0.5

    slope = float(gamma) ** 0.5
    assert quotient(gradient.horizontal, gradient.vertical) == pytest.approx(slope, rel=1e-3)
    assert quotient(rng.normal(size=(5, 2)), rng.normal(size=5)) < slope


def test_gradient_of_hk_between_diracs():
    space, mu = HK(LINE), Measure([0.0], [1.0])
    for far, cost in ((0, 3), (0.7, 3.7)):
        t = space.transport(mu, Measure([np.pi / 3, 3], [4, far]))
        assert t.cost == pytest.approx(cost, rel=1e-4)
        np.testing.assert_allclose(t.gradient.vertical, 0, atol=1e-4)
        np.testing.assert_allclose(t.gradient.horizontal, -2 * np.sqrt(3), rtol=1e-4)
        assert jnp.sum(space.components(mu, t.gradient) ** 2) == pytest.approx(12, rel=1e-4)


def test_the_distance_to_a_cloud_on_a_sphere_has_slope_one(rng):
    normal = rng.normal(size=(2, 6, 3))
    x, y = normal / np.linalg.norm(normal, axis=2, keepdims=True)
    space = Wasserstein(Sphere(2))

    def distance(mu):
        return space.distance(mu, Measure(y))

    gamma = jax.jit(lambda mu: space.gamma(distance, distance, mu))
    assert gamma(Measure(x)) == pytest.approx(1, rel=1e-4)
    field = space.transport(Measure(x), Measure(y)).gradient.horizontal
    np.testing.assert_allclose(jnp.sum(field * x, axis=1), 0, atol=1e-5)


@pytest.mark.parametrize(("p", "solver"), [(2, None), (2, Sinkhorn()), (1, Sinkhorn())])
def test_gradient_field_follows_the_plan(p, solver):
    space, mus, nu = Wasserstein(PLANE, p, solver=solver), digits(0, 4), digits(4, 5)[0]
    t = space.transport(mus, nu)
    lengths = distances(nu, nu)[..., None]
    slopes = p * (nu.points[:, None] - nu.points) * np.where(lengths > 0, lengths, 1) ** (p - 2)
    forces = np.einsum("kij,ijd->kid", t.plan(), slopes)
    np.testing.assert_allclose(t.gradient.horizontal * mus.weights[..., None], forces, atol=1e-6)
    vertical = np.where(mus.weights > 0, t.potentials[0], 0)
    np.testing.assert_allclose(t.gradient.vertical, vertical, atol=1e-6)
    assert not np.any(t.gradient.horizontal[mus.weights == 0])


@pytest.mark.parametrize("space", [Wasserstein(PLANE), Hellinger(PLANE), HK(PLANE)], ids=type)
def test_transformations(space):
    mus, nu = digits(0, 3), digits(0, 1)[0]
    t = space.transport(mus, nu)
    mapped = jax.jit(jax.vmap(lambda mu: space.transport(mu, nu), (mus.in_axes,)))(mus)
    np.testing.assert_allclose(mapped.cost, t.cost, rtol=1e-5)
    np.testing.assert_allclose(mapped.gradient.horizontal, t.gradient.horizontal, atol=1e-3)

    def total(weights):
        return space.distance(Measure(mus.points, weights), nu).sum()

    by_weights = jax.grad(total)(mus.weights)
    assert np.isfinite(by_weights).all()
    np.testing.assert_array_equal(by_weights[0], 0)  # mus[0] is nu
    on_support = np.where(mus.weights > 0, by_weights * 2 * t.cost[:, None] ** 0.5, 0)
    np.testing.assert_allclose(on_support, t.gradient.vertical, atol=1e-5)


def test_derivative_in_the_scale():
    def cost(scale):
        return HK(LINE, scale).transport(Measure([0.0], [1.0]), Measure([1.0], [4.0])).cost

    assert jax.jvp(cost, (2.0,), (1.0,))[1] == pytest.approx(-np.sin(0.5), rel=1e-4)


def test_a_second_call_compiles_nothing(caplog):
    def work(start):
        space, mus = (
            Wasserstein(PLANE, solver=Sinkhorn(rtol=0.01 * start)),
            digits(start, start + 4),
        )
        return space.transport(mus, mus[0]).gradient

    work(1)
    with jax.log_compiles():
        work(2)
    assert "Compiling" not in caplog.text


def test_a_second_derivative_is_refused_rather_than_wrong():
    space = Hellinger(LINE)

    def solved(weights):
        return space.transport(Measure([0, 1], weights), Measure([0, 1], [1, 1]))

    for derivative in (
        jax.hessian(lambda weights: solved(weights).cost),
        jax.jacobian(lambda weights: solved(weights).gradient.vertical),
    ):
        with pytest.raises(TypeError, match="no second derivative"):
            derivative(np.array([4.0, 1.0]))
