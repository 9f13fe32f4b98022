"""What a fit remembers of its sample."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from sobolevjax.forms._factors import Factors
from sobolevjax.forms._least_squares import Data, LeastSquares
from sobolevjax.spaces import _batches as batches
from sobolevjax.spaces._compile import Module

MOST_RECORDED_FUNCTIONS = 256  # the two forms then take half a megabyte


class SampleRecord(Module):
    """What `certify` needs to know of a fit's sample. It holds no point and no label.

    Attributes:
        count, unlabeled: the numbers of points with and without labels.
        weighted, gradients: whether the weights differed, and whether gradients were given.
        checksum: of the points, in any order.
        forms: M and D as the solver factorised them, or None for more than 256 functions. In a
            large problem D is a random sketch, and it may be zero if λ is.
    """

    count: Int[Array, ""]
    unlabeled: Int[Array, ""]
    weighted: Bool[Array, ""]
    gradients: Bool[Array, ""]
    checksum: UInt32[Array, ""]
    forms: Float[Array, "2 n n"] | None


def record(data: Data, forms: Array | None) -> SampleRecord:
    extra = 0 if data.unlabeled is None else batches.length(data.unlabeled)
    return SampleRecord(
        count=jnp.asarray(len(data.y), jnp.int32),
        unlabeled=jnp.asarray(extra, jnp.int32),
        weighted=jnp.asarray(data.weights is not None and (data.weights != data.weights[0]).any()),
        gradients=jnp.asarray(data.gradients is not None),
        checksum=checksum(data.x),
        forms=forms,
    )


def recorded_forms(problem: LeastSquares, factors: Factors) -> Float[Array, "2 n n"] | None:
    if len(problem.unit) > MOST_RECORDED_FUNCTIONS:
        return None
    return jnp.stack(factors.forms()) * problem.unit * problem.unit[:, None]


def checksum(x: Any) -> UInt32[Array, ""]:
    """The sum of the bit patterns of all entries."""
    arrays = jax.tree.leaves(jax.lax.stop_gradient(x))
    words = (jax.lax.bitcast_convert_type(a.astype(jnp.float32), jnp.uint32) for a in arrays)
    return jnp.stack([w.sum(dtype=jnp.uint32) for w in words]).sum(dtype=jnp.uint32)
