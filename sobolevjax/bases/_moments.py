"""Inner functions for cylinder bases, adapted to a collection of measures."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from sobolevjax.bases._basis import Composition, Constant, Linear
from sobolevjax.bases._centers import least_gap, spread_centers
from sobolevjax.bases._radial import Radial
from sobolevjax.bases._scales import mean_and_spread, nonzero
from sobolevjax.spaces import Measure, MeasureSpace, Wasserstein
from sobolevjax.spaces._numerics import safe_divide, safe_norm

_POOLED_ATOMS = 8192
_KERNELS = 256
_KERNEL_WIDTH = 1.5  # in spacings; the gradients of narrower Gaussians ripple
_WIDEST_KERNEL = 0.5  # in radii of the data; wider Gaussians cannot tell clusters apart
_LEAST_MOMENTS = 64


def smooth_moments(space: MeasureSpace, x: Measure, embed: Callable) -> Callable:
    """The smoothest functions on the region that the measures `x` occupy, each of energy 1.

    They are the first Rayleigh–Ritz eigenfunctions of the Laplacian there, among affine functions
    and Gaussians of `embed(atom)`: cosines on a full image, and on clustered clouds the indicators
    of the clusters, however small. Distances between the moments ∫ φ dμ then resemble those of
    `space`. No derivative passes through this choice.
    """
    pool = _pooled(jax.lax.stop_gradient(x))
    candidates = Composition(_kernels(jax.vmap(embed)(pool.points)), embed)
    values = jax.vmap(candidates)(pool.points)
    mass = values.T @ (pool.weights[:, None] * values)
    stiffness = Wasserstein(space.base).moment_gamma(candidates, pool)
    sizes, axes = jnp.linalg.eigh(mass + safe_divide(mass.trace(), stiffness.trace()) * stiffness)
    whitening = axes * jax.lax.rsqrt(jnp.abs(sizes) + 1e-5 * sizes[-1])
    count = max(_LEAST_MOMENTS, 2 * pool.points[0].size)
    smoothest = whitening @ jnp.linalg.eigh(whitening.T @ mass @ whitening)[1][:, -count:]
    energies = jnp.sum(smoothest * (space.moment_gamma(candidates, pool) @ smoothest), axis=0)
    coefficients = smoothest * jax.lax.rsqrt(nonzero(energies + 1e-4 * energies.max()))
    return Composition(Linear(jax.lax.stop_gradient(coefficients)), candidates)


def _kernels(atoms: Array) -> Callable:
    center, spread = mean_and_spread(atoms)
    radius = nonzero(safe_norm(spread))
    centers, gaps = spread_centers(atoms, min(_KERNELS, len(atoms)), radius)
    # Farthest points lie on the rims of clusters. Lloyd's steps move them inside.
    for _ in range(2):
        nearest = jnp.argmin(jax.vmap(Radial(centers, radius).squared_radii)(atoms), axis=1)
        shifts = jax.ops.segment_sum(atoms - centers[nearest], nearest, len(centers))
        centers += safe_divide(shifts, jnp.bincount(nearest, length=len(centers))[:, None])
    width = radius * jnp.minimum(_KERNEL_WIDTH * least_gap(gaps), _WIDEST_KERNEL)
    affine = Constant() + Linear(jnp.eye(len(center), dtype=center.dtype) / radius, center=center)
    return affine + Radial(centers, width)


def _pooled(x: Measure) -> Measure:
    """A measure that covers wherever any of `x` has mass."""
    if x.shares_support:
        weights = x.weights.mean(axis=0)
        # Half of the mass is spread evenly, as new measures visit where these have little.
        return Measure(x.points, (weights + weights.mean()) / 2, point_ndim=x.point_ndim)
    draws = -(-_POOLED_ATOMS // len(x))
    levels = (np.arange(draws) + np.random.default_rng(0).random((len(x), draws))) / draws

    def sample(points: Array, weights: Array, levels: Array) -> Array:
        totals = jnp.cumsum(weights)
        return points[jnp.searchsorted(totals, levels * totals[-1])]

    points = jax.vmap(sample)(x.points, x.weights, jnp.asarray(levels, x.weights.dtype))
    points = points.reshape(-1, *points.shape[2:])
    return Measure(points, jnp.repeat(x.mass, draws) / len(points), point_ndim=x.point_ndim)
