"""How functions are compiled, and how modules hold users' functions."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import equinox as eqx
import jax

from sobolevjax.spaces._numerics import select

_P = ParamSpec("_P")
_R = TypeVar("_R")


def compiled(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """`eqx.filter_jit`, with matrix products at full precision on accelerators too."""

    @functools.wraps(function)
    def precise(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return cast(Callable[_P, _R], eqx.filter_jit(precise))


class Module(eqx.Module):
    """A module that `jax.jit` accepts as a function, as it does its methods. That takes a hash."""

    def __hash__(self) -> int:
        leaves, structure = jax.tree.flatten(self)
        return hash((structure, *(id(leaf) if eqx.is_array(leaf) else leaf for leaf in leaves)))


class Function(Module):
    """A callable whose arrays are dynamic and whose other parts are static."""

    arrays: Any
    rest: Any = eqx.field(static=True)

    def __call__(self, *args: Any) -> Any:
        return eqx.combine(self.arrays, self.rest)(*args)


def as_module(function: Callable, name: str) -> Callable:
    """`function` as a pytree of arrays alone, so that its holder can be returned from `jax.jit`."""
    if not callable(function):
        raise ValueError(f"{name} must be a function, but is of type {type(function).__name__}")
    if all(eqx.is_array(leaf) for leaf in jax.tree.leaves(function)):
        return function
    return Function(*eqx.partition(function, eqx.is_array))


def unless(good: Any, compute: Callable[[], _R], default: _R) -> _R:
    """`default` if `good`, else `compute()`.

    Unlike `lax.cond`, this skips the computation under `vmap` too, if no member needs it.
    """
    if not isinstance(good, jax.core.Tracer):
        return default if good else compute()
    return jax.lax.cond(
        _for_all_members(good), lambda: default, lambda: select(good, default, compute())
    )


@jax.custom_batching.custom_vmap
def _for_all_members(good: Any) -> Any:
    return good


_for_all_members.def_vmap(lambda _size, _batched, good: (_for_all_members(good.all()), False))
