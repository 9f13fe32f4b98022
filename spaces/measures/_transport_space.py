"""Transport, distances and distance matrices, for every space of measures that has them."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from sobolevjax.spaces import _batches as batches
from sobolevjax.spaces._compile import compiled
from sobolevjax.spaces._numerics import safe_sqrt
from sobolevjax.spaces._status import Status, raise_on_failure
from sobolevjax.spaces.measures._measure import Measure, MeasureGradient
from sobolevjax.spaces.measures._measure_space import MeasureSpace
from sobolevjax.spaces.transport._exact import Exact
from sobolevjax.spaces.transport._problem import Problem
from sobolevjax.spaces.transport._solution import Coupling, Solution

Solver = Exact


class Transport(eqx.Module):
    """The solution of a transport problem, or of a batch of N problems."""

    cost: Float[Array, "*N"]
    lower: Float[Array, "*N"]
    upper: Float[Array, "*N"]
    potentials: tuple[Float[Array, "*N m"], Float[Array, "*N n"]]
    gradient: MeasureGradient
    status: Int[Array, "*N"]
    _coupling: Coupling
    _measures: tuple[Measure, Measure]

    def plan(self) -> Float[Array, "*N m n"]:
        """The coupling γ, as a dense matrix for each pair."""
        return map_pairs(
            lambda mu, nu, c: c.dense(mu, nu), *self._measures, self._coupling, rows=64
        )


class TransportSpace(MeasureSpace):
    """A space of measures whose distance is the p-th root of an optimal cost."""

    p: eqx.AbstractVar[int]

    @abc.abstractmethod
    def _problem(self, mu: Measure, nu: Measure, solver: Solver | None) -> Problem:
        """How pairs like these are solved, or a `ValueError` if they cannot be."""

    @abc.abstractmethod
    def _admits(self, mass: Array) -> Bool[Array, ""]:
        """Whether the space holds measures of this mass."""

    def transport(
        self, mus: Measure, nus: Measure, *, solver: Solver | None = None, throw: bool = True
    ) -> Transport:
        """Solve the transport problem between measures or batches, broadcast row by row."""
        mus, nus = self.as_points(mus, "mus"), self.as_points(nus, "nus")
        fields = _transport(self, self._problem(mus, nus, solver), mus, nus)
        result = Transport(*fields, (mus, nus))
        messages = {Status.INVALID_INPUT: "invalid", Status.NOT_CONVERGED: "not converged"}
        return raise_on_failure(result, result.status, messages) if throw else result

    def distance(self, x: Measure, y: Measure) -> Float[Array, "*N"]:
        cost = self.transport(x, y).cost
        return safe_sqrt(cost) if self.p == 2 else cost

    def pairwise(self, xs: Measure, ys: Measure | None = None) -> Float[Array, "N M"]:
        return jnp.stack([self.distance(x, xs if ys is None else ys) for x in xs])


def map_pairs(function: Callable, mu: Measure, nu: Measure, *per_pair: Any, rows: int) -> Any:
    """`function(mu, nu, *per_pair)` on single measures and batches, row by row."""
    if not (mu.is_batch or nu.is_batch):
        return function(mu, nu, *per_pair)
    count = max(len(measure) for measure in (mu, nu) if measure.is_batch)
    mu, nu = (m[0] if m.is_batch and len(m) != count else m for m in (mu, nu))
    mapped = {name: measure for name, measure in (("mu", mu), ("nu", nu)) if measure.is_batch}

    def on_pair(row: tuple) -> Any:
        measures, *rest = row
        return function(measures.get("mu", mu), measures.get("nu", nu), *rest)

    return batches.map_chunks(on_pair, (mapped, *per_pair), rows)


@compiled
def _transport(space: TransportSpace, problem: Problem, mus: Measure, nus: Measure) -> tuple:
    fixed = jax.lax.stop_gradient(problem)

    def solve(mu: Measure, nu: Measure) -> Solution:
        return fixed.solve(mu, nu, space._admits(mu.mass) & space._admits(nu.mass))

    def differentiate(mu: Measure, nu: Measure, solution: Solution) -> tuple:
        envelope = problem.envelope(solution, mu, nu)
        cost = (solution.lower + solution.upper) / 2 + (envelope - jax.lax.stop_gradient(envelope))
        return cost, space.gradient(lambda moved: problem.envelope(solution, moved, nu), mu)

    rows = 256
    s = map_pairs(solve, *jax.lax.stop_gradient((mus, nus)), rows=rows)
    cost, gradient = map_pairs(differentiate, mus, nus, s, rows=rows)
    return cost, s.lower, s.upper, (s.f, s.g), gradient, s.status, s.coupling
