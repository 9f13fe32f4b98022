"""The result of transport between measures or batches, and its derivatives."""

from collections.abc import Callable
from typing import Any, NoReturn

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from sobolevjax.spaces import _batches as batches
from sobolevjax.spaces._compile import compiled
from sobolevjax.spaces._status import Status
from sobolevjax.spaces.measures._measure import Measure, MeasureGradient
from sobolevjax.spaces.measures._measure_space import MeasureSpace
from sobolevjax.spaces.transport._problem import Problem
from sobolevjax.spaces.transport._solution import Solution

_MOST_PLAN_ENTRIES = 2**31


class Transport(eqx.Module):
    """The solution of a transport problem between m and n atoms, or of a batch of N problems.

    Attributes:
        cost: the distance to the power p; NaN for a pair that failed. From `Sinkhorn`, it is the
            middle of [lower, upper].
    """

    _space: MeasureSpace
    _problem: Problem
    _mus: Measure
    _nus: Measure
    cost: Float[Array, "*N"]
    _solutions: Solution
    _ndim: int = eqx.field(static=True, init=False)

    def __post_init__(self) -> None:
        self._ndim = self.cost.ndim

    @property
    def lower(self) -> Float[Array, "*N"]:
        """A lower bound on the true cost: ∫ f dμ + ∫ g dν for the `potentials`."""
        return self._solutions.lower

    @property
    def upper(self) -> Float[Array, "*N"]:
        """An upper bound on the true cost: that of the `plan`."""
        return self._solutions.upper

    @property
    def status(self) -> Int[Array, "*N"]:
        """A `Status` for each pair."""
        return self._solutions.status

    @property
    def potentials(self) -> tuple[Float[Array, "*N m"], Float[Array, "*N n"]]:
        """A dual pair (f, g), feasible and finite on all atoms, the empty ones included.

        For W_p, f(x) + g(y) ≤ d(x, y)ᵖ and ∫ f dμ = 0. For HK, (1 − f(x))(1 − g(y)) ≥ cos²(d/δ),
        and for Hellinger ≥ 1 where x = y. They are the first variations of the cost.
        """
        return self._solutions.f, self._solutions.g

    @property
    def gradient(self) -> MeasureGradient:
        """The gradient of the cost in the first measure, zero on empty atoms."""
        return _for_each_pair(_gradient, self)

    @property
    def second_gradient(self) -> MeasureGradient:
        """The gradient of the cost in the second measure."""
        return _for_each_pair(_second_gradient, self)

    def plan(self) -> Float[Array, "*N m n"]:
        """The coupling γ as a matrix. For Hellinger and HK, `upper` is μ(E) + ν(E) − 2γ(E × E)."""
        f, g = self.potentials
        if (entries := f.size * g.shape[-1]) > _MOST_PLAN_ENTRIES:
            raise ValueError(
                f"the plans would have {entries:.2g} entries; transport fewer pairs at a time, "
                "or use .gradient, which gives the mean displacement of each atom"
            )
        return _for_each_pair(_plan, self)

    def __repr__(self) -> str:
        return f"Transport(cost={self.cost}, lower={self.lower}, upper={self.upper})"


def map_pairs(function: Callable, mus: Measure, nus: Measure, *rest: Any, rows: int) -> Any:
    """`function(mu, nu, *rest)` on single measures and batches, at most `rows` pairs at a time."""
    if not (mus.is_batch or nus.is_batch):
        return function(mus, nus, *rest)
    count = max(len(measure) for measure in (mus, nus) if measure.is_batch)
    measures = [mu[0] if mu.is_batch and len(mu) != count else mu for mu in (mus, nus)]
    mapped = {side: mu for side, mu in enumerate(measures) if mu.is_batch}

    def on_pair(row: tuple) -> Any:
        own, *others = row
        return function(own.get(0, measures[0]), own.get(1, measures[1]), *others)

    return batches.map_chunks(on_pair, (mapped, *rest), rows)


@jax.custom_jvp
def optimal_cost(problem: Problem, mus: Measure, nus: Measure, solutions: Solution) -> Array:
    """The cost of solved problems, with the derivatives of the solution, not of the solver."""
    return jnp.where(solutions.status == Status.OK, solutions.cost, jnp.nan)


@optimal_cost.defjvp
def _optimal_cost_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    *arguments, solutions = _once(primals)

    def envelopes(problem: Problem, mus: Measure, nus: Measure) -> Array:
        rows = problem.pairs_per_chunk(mus, nus)
        return map_pairs(problem.envelope, mus, nus, solutions, rows=rows)

    return optimal_cost(*primals), jax.jvp(envelopes, tuple(arguments), tangents[:3])[1]


@jax.custom_jvp
def _once(arguments: Any) -> Any:
    """The identity. An envelope has the cost's first derivatives only, so this refuses a second."""
    return arguments


@_once.defjvp
def _once_jvp(primals: tuple, tangents: tuple) -> NoReturn:
    raise TypeError(
        "a transport cost has no second derivative here, and its gradient no first one; to treat "
        "the gradient as a constant, apply jax.lax.stop_gradient to the measures"
    )


@compiled
def _for_each_pair(function: Callable, t: Transport) -> Any:
    if t.cost.ndim > t._ndim:  # t was returned from vmap
        return jax.vmap(lambda row: _for_each_pair(function, row))(t)
    rows = t._problem.pairs_per_chunk(t._mus, t._nus)
    return map_pairs(lambda *pair: function(t, *pair), t._mus, t._nus, t._solutions, rows=rows)


def _gradient(t: Transport, mu: Measure, nu: Measure, solution: Solution) -> MeasureGradient:
    t, mu, nu, solution = _once((t, mu, nu, solution))
    return t._space.gradient(lambda moved: t._problem.envelope(moved, nu, solution), mu)


def _second_gradient(t: Transport, mu: Measure, nu: Measure, solution: Solution) -> MeasureGradient:
    t, mu, nu, solution = _once((t, mu, nu, solution))
    return t._space.gradient(lambda moved: t._problem.envelope(mu, moved, solution), nu)


def _plan(t: Transport, mu: Measure, nu: Measure, solution: Solution) -> Array:
    return solution.coupling.dense(*jax.lax.stop_gradient((mu, nu, t._problem.ground)))
