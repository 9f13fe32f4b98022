"""The default basis of every space."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sobolevjax.bases._basis import Basis, Composition, Constant
from sobolevjax.bases._centers import CANDIDATES_PER_CENTER, spread_centers
from sobolevjax.bases._indices import require_size
from sobolevjax.bases._moments import smooth_moments
from sobolevjax.bases._radial import MOST_DIRECT_COORDINATES, Radial
from sobolevjax.bases._scales import mean_and_spread, nonzero, subsample
from sobolevjax.spaces import Cylinder, Euclidean, Manifold, MeasureSpace, Product, Space
from sobolevjax.spaces import _batches as batches
from sobolevjax.spaces._checks import as_count
from sobolevjax.spaces._compile import compiled
from sobolevjax.spaces._numerics import safe_norm

SMOOTHNESSES = 3
_MOST_FUNCTIONS, _MOST_FUNCTIONS_IN_LOW_DIMENSION = 1024, 1536
_WIDEST_GAP = 0.5  # lengths here are in units of the data's root-mean-square radius
_NARROWEST_EXPANDED = 0.1  # for distances from a matrix product, which round near points together
_IGNORED = 1e15  # the scale of a coordinate that is constant in the data


def default(space: Space, x: Any, n: int | None = None, *, smoothness: int = 0) -> Callable:
    """The constant, and Matérn-5/2 functions whose centres and widths follow the points `x`.

    Each centre is the sample farthest from those before it. The functions are radial in these
    features of a point:

    - in Euclidean space, its coordinates divided by their standard deviations;
    - on other manifolds, `space.embed`;
    - for a measure, its moments ∫ φ dμ for the 64 or more smoothest functions φ on the region
      that `x` occupies, which makes the basis a `Cylinder`;
    - in a product, those of all factors, each factor given the same total variance.

    Args:
        space: any space.
        x: a batch of N points of it.
        n: the number of functions. By default N + 1 up to 1,024; on a manifold of dimension at
            most 3, N/2 + 1 up to 1,536.
        smoothness: with 0, each function is about as wide as the local spacing of the centres. This
            is well conditioned, and suits rough targets and a fit without a ridge. With 1 or 2,
            widths and heights fall from coarse to fine, and a ridge damps the fine scales first.
    """
    x = space.as_batch(x, "x")
    if batches.length(x) == 0:
        raise ValueError("x has no points")
    n = default_size(space, batches.length(x)) if n is None else as_count(n, "n", least=2)
    require_size(n)
    if smoothness not in range(SMOOTHNESSES):
        raise ValueError(f"smoothness must be 0, 1 or 2, but is {smoothness!r}")
    return _default(space, x, n, jnp.asarray(int(smoothness)))


def default_size(space: Space, samples: int, *, with_ridge: bool = False) -> int:
    if not isinstance(space, Manifold) or space.dim > 3:
        return min(samples + 1, _MOST_FUNCTIONS)
    # With one function for each sample, some combination oscillates between the samples yet is
    # flat at all of them. Only a ridge penalises that.
    return min((samples if with_ridge else -(-samples // 2)) + 1, _MOST_FUNCTIONS_IN_LOW_DIMENSION)


def default_family(space: Space, samples: list[Any], n: int) -> Callable[[Array], Callable]:
    """The default basis for some batches of points, as a function of its smoothness."""
    most = CANDIDATES_PER_CENTER * n
    samples = [batches.take(x, subsample(batches.length(x), most)) for x in samples]
    features = _features(space, samples[0])
    table = jnp.concatenate([batches.evaluate(features, x) for x in samples])
    scale = _scale(space, features, samples[0], table)
    radius = nonzero(safe_norm(mean_and_spread(table)[1] / scale))
    centers, gaps = spread_centers(_extended(table, n - 1), n - 1, scale * radius)
    spacings = _local_spacings(centers, scale * radius)
    gaps = jnp.where(gaps > 0, jnp.minimum(gaps, _WIDEST_GAP), _WIDEST_GAP)
    # Clustered data have tiny gaps early on. Their functions are damped no more than on a line.
    levels = jnp.maximum(gaps / _WIDEST_GAP, 1 / jnp.arange(1, n, dtype=gaps.dtype))
    widths = jnp.stack([1.3 * spacings, 5 * gaps, 10 * gaps])
    heights = jnp.stack([jnp.ones_like(levels), levels**1.3, levels**3])
    narrowest = _NARROWEST_EXPANDED * (len(scale) > MOST_DIRECT_COORDINATES)

    def basis(smoothness: Array) -> Callable:
        width, height = radius * jnp.maximum(widths[smoothness], narrowest), heights[smoothness]
        outer = Constant() + Radial(centers, width, kernel="matern52", scale=scale, height=height)
        if isinstance(features, Cylinder):
            return Cylinder(outer, features.inner)
        return outer if isinstance(space, Euclidean) else Composition(outer, features)

    return basis


@compiled
def _default(space: Space, x: Any, n: int, smoothness: Array) -> Callable:
    return default_family(space, [x], n)(smoothness)


class _Embedding(Basis):
    manifold: Manifold

    def __call__(self, x: Array) -> Float[Array, " k"]:
        return self.manifold.embed(x)


class _Factorwise(Basis):
    parts: tuple[Callable, ...]

    def __call__(self, x: tuple) -> Float[Array, " k"]:
        return jnp.concatenate([part(point) for part, point in zip(self.parts, x, strict=True)])


def _features(space: Space, x: Any) -> Callable:
    """A map from `space` to Rᵏ."""
    if isinstance(space, Manifold):
        return _Embedding(space)
    if isinstance(space, MeasureSpace):
        return Cylinder(jnp.asarray, smooth_moments(space, x, _Embedding(space.base)))
    if isinstance(space, Product):
        return _Factorwise(tuple(map(_features, space.factors, x)))
    return _flatten


def _flatten(x: Any) -> Float[Array, " k"]:
    return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(x)])


def _scale(space: Space, features: Any, x: Any, table: Float[Array, "N k"]) -> Float[Array, " k"]:
    """Units for the `table` of features of `x`, in which their variances add up to 1."""
    if isinstance(space, Product):
        points = x if isinstance(x, tuple) else space.split(x)  # type: ignore[attr-defined]
        maps = features.parts if isinstance(x, tuple) else map(_Embedding, space.factors)
        factors = zip(space.factors, maps, points, strict=True)
        return jnp.concatenate([_scale(s, f, p, batches.evaluate(f, p)) for s, f, p in factors])
    spread = mean_and_spread(table)[1]
    scale = spread * len(spread) ** 0.5 if isinstance(space, Euclidean) else safe_norm(spread)
    return jnp.broadcast_to(jnp.where(scale > 0, scale, _IGNORED), spread.shape)


def _local_spacings(centers: Float[Array, "n k"], scale: Array) -> Float[Array, " n"]:
    """The distance from each centre to its second nearest distinct one, up to 1."""
    squares = jax.vmap(Radial(centers, 1, scale=scale).squared_radii)(centers)
    squares = jnp.where((squares > 0) & ~jnp.eye(len(centers), dtype=bool), squares, 1)
    nearest = jnp.arange(len(centers)) == jnp.argmin(squares, axis=1, keepdims=True)
    return jnp.sqrt(jnp.where(nearest, 1, squares).min(axis=1))


def _extended(table: Float[Array, "N k"], rows: int) -> Float[Array, "rows k"]:
    """`table`, followed by perturbed rows of it if it has too few."""
    i, j, k = np.random.default_rng(0).integers(len(table), size=(3, max(rows - len(table), 0)))
    return jnp.concatenate([table, table[i] + 0.4 * (table[j] - table[k])])
