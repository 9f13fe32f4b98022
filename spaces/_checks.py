"""Conversion and validation of user input.

Shapes are always checked. Values are checked when they are concrete, in NumPy, so that a check
compiles nothing and also works on constants inside a trace.
"""

import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is being traced by a JAX transformation."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def require(ok: Any, name: str, cause: str, values: Any = None) -> None:
    """Raise `ValueError("name[index] cause")` at the first false entry of `ok`.

    A `{}` in `cause` is filled with the entry of `values` at that index.
    """
    ok = np.asarray(ok)
    if ok.all():
        return
    index = np.unravel_index(np.argmin(ok), ok.shape)
    position = f"[{', '.join(map(str, index))}]" if index else ""
    if values is not None:
        cause = cause.format(f"{np.asarray(values)[index]:.6g}")
    raise ValueError(f"{name}{position} {cause}")


def as_array(value: Any, name: str) -> Array:
    """`value` as a finite float32 or float64 array, following its dtype where JAX allows."""
    if not isinstance(value, jax.Array):
        value = jnp.asarray(value) if is_traced(value) else _as_numpy(value, name)
    if jnp.issubdtype(value.dtype, jnp.complexfloating):
        raise ValueError(f"{name} is complex; pass its real and imaginary parts as real columns")
    if value.dtype not in (np.float32, np.float64):
        value = value.astype(jnp.result_type(float))
    if not is_traced(value):
        host = np.asarray(value)
        largest = np.finfo(jax.dtypes.canonicalize_dtype(host.dtype)).max
        if host.size and not (-largest <= host.min() and host.max() <= largest):
            require(np.abs(host) <= largest, name, "is {}, which is not a finite float", host)
    # Inside a trace, jnp.asarray would stage a constant and hide it from later checks.
    with jax.ensure_compile_time_eval():
        return jnp.asarray(value)


def as_nonnegative(value: Any, name: str) -> Array:
    """`as_array`, refusing negative entries."""
    array = as_array(value, name)
    if not is_traced(array) and array.size and (host := np.asarray(array)).min() < 0:
        require(host >= 0, name, "is negative ({})", host)
    return array


def as_positive(value: Any, name: str) -> Array:
    """`as_array`, refusing entries that are zero or negative."""
    array = as_array(value, name)
    if not is_traced(array):
        require(np.asarray(array) > 0, name, "must be positive, but is {}", array)
    return array


def as_count(value: Any, name: str, *, least: int = 1) -> int:
    """`value` as a Python integer of at least `least`."""
    if not hasattr(value, "__index__") or operator.index(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, but is {value!r}")
    return operator.index(value)


def _as_numpy(value: Any, name: str) -> np.ndarray:
    if np.ma.isMaskedArray(value):
        require(~np.ma.getmaskarray(value), name, "is masked; drop or fill missing values")
    try:
        array = np.asarray(value)
        if array.dtype.kind in "fc":
            return array.astype(array.dtype.newbyteorder("="), copy=False)
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} is not a rectangular array of numbers: {error}") from None
