import cvxpy
import numpy as np
import pytest

from sobolevjax.spaces import Exact, Hellinger, Measure, Sinkhorn, Status, Wasserstein
from sobolevjax.spaces import HellingerKantorovich as HK
from tests.spaces.transport.problems import LINE, PLANE, cloud, digit_images, digits, distances

FINE = Sinkhorn(rtol=1e-3)


def cosines(mu, nu, scale):
    return np.cos(np.minimum(distances(mu, nu) / scale, np.pi / 2))


def cone_program(mu, nu, scale):
    """HK² = |a| + |b| − min {⟨a, s⟩ + ⟨b, t⟩ : sᵢ tⱼ ≥ cos²ᵢⱼ}."""
    a, b = np.asarray(mu.weights, float), np.asarray(nu.weights, float)
    kernel = cosines(mu, nu, scale)[np.ix_(a > 0, b > 0)]
    a, b = a[a > 0], b[b > 0]
    s, t = cvxpy.Variable(len(a)), cvxpy.Variable(len(b))
    i, j = np.indices(kernel.shape).reshape(2, -1)
    cone = cvxpy.SOC(s[i] + t[j], cvxpy.vstack([2 * kernel.ravel(), s[i] - t[j]]))
    return (
        a.sum() + b.sum() - cvxpy.Problem(cvxpy.Minimize(a @ s + b @ t), [cone]).solve("CLARABEL")
    )


def assert_proven(t, mu, nu, kernel):
    """The potentials are feasible and prove the lower bound; the plan proves the upper one."""
    f, g = (np.asarray(potential, float) for potential in t.potentials)
    assert np.all(np.outer(1 - f, 1 - g) >= kernel**2 - 1e-5)
    assert f @ mu.weights + g @ nu.weights == pytest.approx(float(t.lower), rel=1e-4)
    assert mu.mass + nu.mass - 2 * t.plan().sum() == pytest.approx(float(t.upper), rel=1e-4)


def test_two_diracs():
    a, b = np.array([[1, 1, 1, 1, 2, 3, 0, 0], [4, 4, 4, 4, 3, 0, 2, 0]])
    gaps = np.array([1, np.pi / 3, np.pi / 2, 0, 2, 1, 1, 1])
    mus, nus = Measure(np.zeros((8, 1, 1)), a[:, None]), Measure(gaps[:, None, None], b[:, None])
    t = HK(LINE).transport(mus, nus)
    np.testing.assert_allclose(t.cost, [2.8387908, 3, 5, 1, 5, 3, 2, 0], rtol=1e-5)
    assert np.isfinite(t.potentials).all()
    assert np.isfinite(t.gradient.horizontal).all()


@pytest.mark.parametrize("scale", [0.2, 1.0, 5.0])
def test_clouds_agree_with_a_cone_program(rng, scale):
    mu, nu = cloud(rng, 14, mass=2.0), cloud(rng, 9, mass=1.5)
    t = HK(PLANE, scale).transport(mu, nu, solver=FINE)
    assert t.lower <= cone_program(mu, nu, scale) <= t.upper <= 1.001 * t.lower
    assert_proven(t, mu, nu, cosines(mu, nu, scale))


@pytest.mark.slow
def test_sparse_images_agree_with_a_cone_program():
    padded = np.pad(digit_images()[:2], ((0, 0), (4, 4), (4, 4)))
    mu, nu = Measure.from_images(padded, spacing=0.1)
    t = HK(PLANE).transport(mu, nu, solver=FINE)
    assert t.lower <= cone_program(mu, nu, 1) <= t.upper <= 1.001 * t.lower
    assert_proven(t, mu, nu, cosines(mu, nu, 1))


def test_limits_and_invariances():
    mus, nus = digits(0, 4), digits(4, 8)

    def cost(scale, mus, nus):
        return HK(PLANE, scale).transport(mus, nus, solver=FINE).cost

    np.testing.assert_allclose(cost(0.01, mus, nus), Hellinger(PLANE).distance(mus, nus) ** 2, 1e-3)
    np.testing.assert_allclose(
        1e4 * cost(100, mus, nus), Wasserstein(PLANE).distance(mus, nus) ** 2, 1e-3
    )
    np.testing.assert_array_equal(cost(1, mus, nus), cost(1, nus, mus))
    np.testing.assert_array_equal(cost(1, mus, mus), 0)
    other_units = (
        Measure(64 * m.points, m.weights / 2**20, image_shape=(8, 8)) for m in (mus, nus)
    )
    np.testing.assert_allclose(2**20 * cost(64, *other_units), cost(1, mus, nus), rtol=1e-5)


def test_near_duplicates(rng):
    mus = digits(0, 4)
    noise = np.array([1e-2, 1e-4, 1e-5, 1e-7])[:, None] * rng.normal(size=(4, 64))
    nus = Measure(mus.points, mus.weights * (1 + noise), image_shape=(8, 8))
    # Creating so little mass is cheaper than moving any by a pixel.
    expected = Hellinger(PLANE).distance(mus, nus)
    np.testing.assert_allclose(HK(PLANE, 0.5).distance(mus, nus), expected, rtol=0.01, atol=1e-6)


def test_failure_names_the_remedy(rng):
    mu, nu = cloud(rng, 14, mass=2.0), cloud(rng, 9, mass=1.5)
    with pytest.raises(RuntimeError, match="larger rtol"):
        HK(PLANE).transport(mu, nu, solver=Sinkhorn(rtol=1e-9))
    t = HK(PLANE).transport(mu, nu, solver=Sinkhorn(rtol=1e-9), throw=False)
    assert t.status == Status.NOT_CONVERGED
    assert t.lower <= cone_program(mu, nu, 1) <= t.upper
    with pytest.raises(ValueError, match="no exact solver"):
        HK(PLANE, solver=Exact())


def test_hellinger_matches_equal_points():
    mu = Measure([0, 1, 1, 2, 5, 3], [1, 3, 1, 2, 0, 0])
    nu = Measure([3, 1, -0.0, 0, 7], [5, 9, 1, 3, 0])
    t = Hellinger(LINE).transport(mu, nu)
    assert t.cost == pytest.approx((1 - 2) ** 2 + (2 - 3) ** 2 + 2 + 5)
    np.testing.assert_allclose(t.gradient.vertical, [-1, -0.5, -0.5, 1, 0, 0], atol=1e-6)
    np.testing.assert_array_equal(t.gradient.horizontal, 0)
    assert_proven(t, mu, nu, distances(mu, nu) == 0)


def test_hellinger_is_accurate_for_near_measures():
    mu, nu = Measure([0], [1]), Measure([0], [1 + 2**-20])
    assert Hellinger(LINE).distance(mu, nu) == pytest.approx(2**-21, rel=1e-5)
