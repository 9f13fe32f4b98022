"""The basis of a fit that was given none."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from sobolevjax.bases._default import default_family, default_size
from sobolevjax.bases._scales import subsample
from sobolevjax.forms._factors import Grams
from sobolevjax.forms._least_squares import Data
from sobolevjax.regression._selection import choose
from sobolevjax.spaces import _batches as batches
from sobolevjax.spaces._compile import compiled

_SMOOTHNESSES = (-1.0, 0.0, 1.0)
_MOST_PILOT_SAMPLES = 8192
_FUNCTIONS_PER_GRADIENT = 2


def with_default_basis(data: Data, folds: Array | None, *, tune: bool) -> Data:
    """`data` with `bases.default`, of the smoothness that cross-validates best if `tune`."""
    return data._replace(basis=_default_basis(data, folds, tune))


@compiled
def _default_basis(data: Data, folds: Array | None, tune: bool) -> object:
    samples = [x for x in (data.x, data.unlabeled) if x is not None]
    extra = 0 if data.gradients is None else _FUNCTIONS_PER_GRADIENT * len(data.y)
    n = default_size(sum(map(batches.length, samples)) + extra)
    family = default_family(data.space, samples, n)
    smoothnesses = jnp.array(_SMOOTHNESSES)
    if not tune:
        # With no ridge to lean on, narrow functions keep the problem well conditioned.
        return family(smoothnesses[0])

    index = subsample(len(data.y), _MOST_PILOT_SAMPLES)
    *labeled, folds = batches.take((data.x, data.y, data.weights, data.gradients, folds), index)

    def error(smoothness: Array) -> Array:
        problem = jax.lax.stop_gradient(Data(data.space, family(smoothness), *labeled)).problem()
        lines = 1 if data.gradients is None else 2
        return choose(problem, Grams(problem), None, folds, lines=lines)[0].error

    return family(smoothnesses[jnp.argmin(jax.lax.map(error, smoothnesses))])
