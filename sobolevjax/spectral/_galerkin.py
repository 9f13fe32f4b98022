"""Rayleigh–Ritz spectra on the forms that `fit` assembles (Fornasier and Sodini, Lemma 3.2)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sobolevjax import bases
from sobolevjax.bases._basis import intercept, localize, size
from sobolevjax.forms import Forms, assemble, orthogonalize
from sobolevjax.spaces import Manifold, Space
from sobolevjax.spaces import _batches as batches
from sobolevjax.spaces._checks import is_traced
from sobolevjax.spaces._compile import compiled
from sobolevjax.spaces._numerics import safe_sqrt
from sobolevjax.spaces.sampled._neighbors import scattered
from sobolevjax.spectral._canonical import PROBED_ROWS, canonical_rotation, repeats
from sobolevjax.spectral._nodal import MOST_TOLERANCE, SAMPLING_SPLIT, VOLUME_SPLIT, LedByConstant
from sobolevjax.spectral._spectrum import Spectrum

_ZERO = 1e-5  # an eigenvalue below this share of the last one counts as zero
_LEAST_FUNCTIONS, _FUNCTIONS_PER_PAIR, _MOST_FUNCTIONS = 256, 8, 2048
_RIDGES = 10.0 ** np.arange(4, -4, -1)  # in units of the mean energy of a function, over N
_SLACK = 0.003  # in the mean log energy, within which the larger ridge is the safer one


def ritz_spectrum(
    space: Space, basis: Callable, x: Any, weights: Array | None, k: int, volume: float | None
) -> Spectrum:
    """The `k` lowest eigenpairs within the span of `basis`, for the weighted samples `x`."""
    result = _ritz(space, basis, x, weights, k, None if volume is None else np.asarray(volume))
    if not is_traced(result) and not np.isfinite(result.eigenvalues).all():
        assemble(space, basis, x, weights)  # names a point at which the basis is not finite
        rank = np.isfinite(result.eigenvalues).sum()
        raise ValueError(
            f"k is {k}, but the basis spans only {rank} dimensions on these samples; lower k, or "
            "give more samples or a larger basis"
        )
    return result


def smooth_subspace(space: Space, x: Any, weights: Array | None, k: int) -> Callable:
    """The constant and the `k` smoothest functions in a default basis, with a ridge.

    A rich basis holds functions that peak at an outlier and are flat at every sample, and those
    would pass for low eigenfunctions. The ridge is the one whose functions, found on half of the
    samples, have the least energy on the other half.
    """
    count = batches.length(x)
    if count < 4 or k > min(count, _MOST_FUNCTIONS // 2):
        raise ValueError(
            f"k is {k}, too many for the default basis on {count} samples; lower k, give a basis, "
            'or use method="graph"'
        )
    n = min(max(_LEAST_FUNCTIONS, _FUNCTIONS_PER_PAIR * k), max(count // 2, 2 * k), _MOST_FUNCTIONS)
    basis = bases.default(space, x, n, smoothness=1)
    folds = np.random.default_rng(0).permutation(count)[: count // 2 * 2].reshape(2, -1)
    halves = [_centered(assemble(space, basis, *_take((x, weights), fold))) for fold in folds]
    ridges = _RIDGES * np.trace(halves[0][1]) / n / count

    def held_out_energy(ridge: float) -> float:
        import scipy.linalg

        vectors = _smoothest(*halves[0], ridge, k)[:, : max(k - 1, 1)]
        mass, stiffness = (vectors.T @ form @ vectors for form in halves[1])
        shares = scipy.linalg.eigvalsh(
            mass, stiffness + 1e-9 * np.trace(stiffness) * np.eye(len(mass))
        )
        return -np.log(np.maximum(shares, 1e-300)).mean()

    energies = np.array([held_out_energy(ridge) for ridge in ridges])
    ridge = ridges[np.argmax(energies <= energies.min() + _SLACK)]
    vectors = _smoothest(*np.mean(halves, axis=0), ridge, k)
    coefficients = np.vstack([np.zeros(vectors.shape[1]), vectors])
    dtype = jnp.result_type(*jax.tree.leaves(x))
    return bases.Constant() + bases.Composition(bases.Linear(coefficients.astype(dtype)), basis)


_take = compiled(batches.take)


def _centered(forms: Forms) -> tuple[np.ndarray, np.ndarray]:
    """The covariance and the stiffness of the functions after the constant, less and plus noise."""
    mass, stiffness = (np.asarray(form, float)[1:] for form in (forms.mass, forms.stiffness))
    noise = 16 * np.finfo(forms.mass.dtype).eps * np.diag(np.diagonal(stiffness, 1))
    return mass[:, 1:] - np.outer(mass[:, 0], mass[:, 0]), stiffness[:, 1:] + noise


def _smoothest(mass: np.ndarray, stiffness: np.ndarray, ridge: float, k: int) -> np.ndarray:
    """The coefficients of the `k` functions of least penalised energy, of variance about 1."""
    import scipy.linalg

    n = len(mass)
    penalized = stiffness + ridge * np.eye(n)
    shares, vectors = scipy.linalg.eigh(mass, penalized, subset_by_index=(max(n - k, 0), n - 1))
    return (vectors / np.sqrt(np.maximum(shares, 1e-9 * shares[-1])))[:, ::-1]


@compiled
def _ritz(
    space: Space, basis: Callable, x: Any, weights: Array | None, k: int, volume: Array | None
) -> Spectrum:
    count, first = batches.length(x), batches.take(x, 0)
    if k > (n := size(basis, first)):
        raise ValueError(f"k is {k}, but the basis has only {n} functions; lower k")
    orthogonal = orthogonalize(space, basis, x, weights)
    values, has_constant = orthogonal.energies, intercept(basis, first) is not None
    shares = jnp.ones(count, values.dtype) if weights is None else weights.astype(values.dtype)
    shares /= shares.sum()
    if has_constant:
        values = values.at[0].set(0)
    # An eigenspace that k cuts short must be rotated whole.
    m = min(n, 2 * k + 8)
    floor = _ZERO * jnp.where(jnp.isfinite(values[:m]), values[:m], 0)[: k + 1].max()
    places = scattered(count, PROBED_ROWS)
    rows = jax.lax.stop_gradient(batches.evaluate(orthogonal, batches.take(x, places))[:, :m])
    repeated = repeats(values[:m], floor) & jnp.isfinite(values[1:m])
    means = jax.lax.stop_gradient(shares @ batches.evaluate(lambda p: orthogonal(p)[:m], x))
    rotation = jnp.pad(canonical_rotation(repeated, rows, means)[:, :k], ((0, n - m), (0, 0)))
    functions = bases.Composition(bases.Linear(rotation), orthogonal)
    errors = _standard_errors(space, functions, values[:k], x, shares)
    zeros = jnp.sum(values[:m] <= floor)
    split = SAMPLING_SPLIT if weights is None else 0 if volume is None else VOLUME_SPLIT
    return Spectrum(
        space=space,
        eigenvalues=values[:k],
        next_eigenvalue=values[k] if k < n else None,
        eigenfunctions=LedByConstant(functions) if has_constant else functions,
        points=x,
        weights=shares,
        volume=volume,
        dim=space.dim if isinstance(space, Manifold) else None,
        standard_errors=errors,
        components=zeros,
        tolerance=np.clip(split / count**0.5, 1e-3, MOST_TOLERANCE),
        method="galerkin",
    )


def _standard_errors(
    space: Space, functions: Callable, values: Array, x: Any, shares: Array
) -> Float[Array, " k"]:
    """To first order, a sample x moves an eigenvalue λ by its share of Γ(φ, φ)(x) − λ φ(x)²."""
    functions, values, x, shares = jax.lax.stop_gradient((functions, values, x, shares))
    unit = jnp.where(values > 0, values, 1)

    def influence(point: Any) -> Array:
        local, origin = localize(functions, jax.lax.stop_gradient(space), point)
        slopes = (jax.jacrev if len(values) < origin.size else jax.jacfwd)(local)(origin)
        return (jnp.sum(slopes**2, axis=1) - values * functions(point) ** 2) / unit

    return unit * safe_sqrt(shares**2 @ batches.evaluate(influence, x) ** 2)
