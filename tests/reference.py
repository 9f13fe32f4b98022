"""Plain definitions of Γ, the forms and the estimator, against which all fast paths are tested."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from sobolevjax import spaces


def cast(tree, dtype):
    return jax.tree.map(lambda a: np.asarray(a, dtype) if eqx.is_inexact_array(a) else a, tree)


def _tangential(space, x, jacobian):
    if isinstance(space, spaces.Sphere):
        normal = x / jnp.linalg.norm(x, axis=-1, keepdims=True)
        return jacobian - normal * jnp.sum(jacobian * normal, axis=-1, keepdims=True)
    assert isinstance(space, spaces.Euclidean)
    return jacobian


def _slope_rows(space, f, x):
    """J with Γ(f, f)(x) = JᵀJ. Γ_hor = Σ |∂u/∂xᵢ|² / aᵢ and Γ_ver = Σ aᵢ (∂u/∂aᵢ)²."""
    if not isinstance(x, spaces.Measure):
        return _tangential(space, x, jax.jacfwd(f)(x)).T
    by_points, by_weights = jax.jacrev(lambda p, a: f(spaces.Measure(p, a)), (0, 1))(
        x.points, x.weights
    )
    root = jnp.sqrt(x.weights)
    horizontal = _tangential(space.base, x.points, by_points) / root[:, None]
    horizontal = jnp.where(root[:, None] > 0, horizontal, 0).reshape(len(by_points), -1).T
    vertical = jnp.where(root > 0, 2 * root * by_weights, 0).T
    if isinstance(space, spaces.HellingerKantorovich):
        return jnp.vstack([space.scale * horizontal, vertical])
    return horizontal if isinstance(space, spaces.Wasserstein) else vertical


def rows(space, basis, x, dtype=np.float64):
    """The values (N, n) and the slopes (N, r, n) of `basis`, computed in `dtype`."""
    space, basis, x = cast((space, basis, x), dtype)
    axes = x.in_axes if isinstance(x, spaces.Measure) else 0
    with jax.enable_x64(dtype == np.float64):
        both = eqx.filter_jit(
            lambda f, x: jax.vmap(lambda x: (f(x), _slope_rows(space, f, x)), (axes,))(x)
        )
        return jax.device_get(both(basis, x))


def forms(space, basis, x, weights=None):
    values, slopes = rows(space, basis, x)
    weights = np.ones(len(values)) if weights is None else np.asarray(weights, float)
    weights = weights / weights.sum()
    slopes = (np.sqrt(weights)[:, None, None] * slopes).reshape(-1, values.shape[1])
    return values.T @ (weights[:, None] * values), slopes.T @ slopes


def predictions(space, basis, x, y, lam, queries, dtype=np.float64, solve=scipy.linalg.lstsq):
    """The paper's estimator, from the stacked system [L; √λ J] w = [y; 0]."""
    values, slopes = rows(space, basis, x, dtype)
    stack = np.vstack([values, lam**0.5 * slopes.reshape(-1, values.shape[1])])
    norms = np.abs(stack).max(axis=0)
    norms[norms == 0] = 1
    targets = np.pad(np.asarray(y, dtype), (0, len(stack) - len(y)))
    return rows(space, basis, queries, dtype)[0] @ (solve(stack / norms, targets)[0] / norms)
