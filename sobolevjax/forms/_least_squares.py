"""The regularised least-squares problem, streamed over the samples."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sobolevjax.bases._basis import as_row, intercept, localize
from sobolevjax.bases._scales import subsample
from sobolevjax.forms._linalg import block_rows
from sobolevjax.spaces import Space
from sobolevjax.spaces import _batches as batches
from sobolevjax.spaces._numerics import safe_sqrt

_State = TypeVar("_State")

_PROBE_SAMPLES = 1024
_SKETCH_ROWS_PER_FUNCTION = 16
_FEW_DIRECTIONS = 4
_CHEAP_FLOPS, _CHEAP_ENTRIES, _CHEAP_ROWS = 2**33, 2**25, 2**16


class Samples(NamedTuple):
    """Points with their weights in M and in D, and their labels if they have any."""

    points: Any
    slope_weights: Float[Array, " N"]
    weights: Any = None  # (N,)
    values: Any = None  # (N, q)
    gradients: Any = None  # tangent vectors, with leading shape (N, q)


class Rows(NamedTuple):
    """A block of the terms weights[j] |rows[j] @ w − targets[j]|²."""

    rows: Float[Array, "c n"]
    targets: Float[Array, "c q"]
    weights: Float[Array, " c"]


class LeastSquares(eqx.Module):
    """The minimisation of |Lw − y|² + λ|Jw − g|² + ρ Σ ridge_weights w², so M = LᵀL and D = JᵀJ.

    J has one row for each sample and tangent direction, which can be thousands for a measure.
    `fold` therefore streams a random sketch of J, good enough to precondition and cross-validate,
    and `residual` applies J exactly, by autodiff, without forming it.

    The functions are divided by `unit` and the labels by `label_unit`, so that no square overflows.
    """

    space: Space
    basis: Callable
    labeled: Samples
    unlabeled: Samples | None
    unit: Float[Array, " n"]
    center: Float[Array, " n"]  # about the mean of the scaled functions
    label_unit: Float[Array, ""]
    label_offset: Float[Array, " q"]  # taken out of y, if the basis has the function 1
    intercept: int | None = eqx.field(static=True)
    rank: int = eqx.field(static=True)  # tangent directions at a point
    footprint: int = eqx.field(static=True)

    def __init__(
        self, space: Space, basis: Callable, labeled: Samples, unlabeled: Samples | None = None
    ) -> None:
        self.space, self.basis, self.labeled, self.unlabeled = space, basis, labeled, unlabeled
        streams = [s.points for s in (labeled, unlabeled) if s is not None]
        self.footprint = max(batches.footprint(basis, points) for points in streams)
        self.rank = max(localize(basis, space, batches.take(p, 0))[1].size for p in streams)
        self.intercept = intercept(basis, batches.take(labeled.points, 0))

        probe = batches.take(labeled.points, subsample(len(labeled.values), _PROBE_SAMPLES))
        rows = batches.chunk_rows(self.footprint)
        values = jax.lax.stop_gradient(batches.map_chunks(self._evaluate, probe, rows))
        self.unit = _power_of_two(jnp.maximum(jnp.abs(values).max(axis=0), 2.0**-40))
        self.center = values.mean(axis=0) / self.unit

        labels, weights = jax.lax.stop_gradient((labeled.values, labeled.weights))
        heaviest = labels[jnp.argmax(weights)]
        mean = heaviest + weights @ (labels - heaviest)
        self.label_offset = jnp.zeros_like(mean) if self.intercept is None else mean
        spread = jnp.where(weights[:, None] > 0, jnp.abs(labels - self.label_offset), 0).max()
        self.label_unit = _power_of_two(jnp.where(spread > 0, spread, 1))

    @property
    def ridge_weights(self) -> Float[Array, " n"]:
        """The penalty |coefficients|², which leaves the intercept free, for scaled functions."""
        weights = self.unit**-2
        return weights if self.intercept is None else weights.at[self.intercept].set(0)

    @property
    def has_few_directions(self) -> bool:
        """Whether all of J costs little more than its sketch."""
        return self.rank <= max(_FEW_DIRECTIONS, self._sketch_directions())

    def reweighted(self, factors: Float[Array, " N"]) -> Self:
        """The problem in which the weight of each label is multiplied by its factor."""
        weights = factors * self.labeled.weights
        labeled = self.labeled._replace(weights=weights / weights.sum())
        if labeled.gradients is not None:
            labeled = labeled._replace(slope_weights=labeled.weights)
        return eqx.tree_at(lambda problem: problem.labeled, self, labeled)

    def value_rows(self, samples: Samples) -> Rows:
        """The rows of L for labelled samples."""
        rows = batches.map_chunks(self._evaluate, samples.points, block_rows(self._entries()))
        return Rows(rows / self.unit, self.targets(samples), samples.weights)

    def targets(self, samples: Samples) -> Float[Array, "*N q"]:
        """The scaled labels y."""
        return (samples.values - self.label_offset) / self.label_unit

    def fold(
        self,
        add_values: Callable,
        values: _State,
        add_slopes: Callable,
        slopes: _State,
        *,
        exact: bool,
    ) -> tuple[_State, _State]:
        """Fold `add_values` over the `Rows` of L, and `add_slopes` over J or its sketch."""
        directions = self.rank if exact else self._sketch_directions()

        def step(carry: Any, samples: Samples, fresh: Array) -> Any:
            values, slopes, key = carry
            samples = _only(fresh, samples)
            if samples.values is not None:
                values = add_values(values, self.value_rows(samples))
            key, subkey = jax.random.split(key)
            return values, add_slopes(slopes, self._slope_rows(samples, directions, subkey)), key

        carry = (values, slopes, jax.random.key(0))
        return self._fold_samples(step, carry, max(block_rows(self._entries()) // directions, 1))[
            :2
        ]

    def residual(
        self, w: Float[Array, "n p q"], lam: Float[Array, " p"], ridge: Float[Array, " p"]
    ) -> tuple[Float[Array, "n p q"], Float[Array, "p q"]]:
        """b − (M + λD + ρI)w for p values of λ and ρ, and the value of the objective.

        The misfit is formed sample by sample, which is what keeps the accuracy of a QR solve.
        """

        def objective(w: Array, samples: Samples) -> tuple[Array, Array]:
            misfit, energy = self._losses(w, samples)
            losses = misfit + lam[:, None] * energy
            return -losses.sum() / 2, losses

        def step(total: Any, samples: Samples, fresh: Array) -> Any:
            terms = jax.grad(objective, has_aux=True)(w, _only(fresh, samples))
            return jax.tree.map(jnp.add, total, terms)

        shrinkage = self.ridge_weights[:, None, None] * ridge[:, None] * w
        return self._fold_samples(step, (-shrinkage, jnp.sum(w * shrinkage, 0)), self._pass_rows(w))

    def energy(self, w: Float[Array, "n p q"]) -> Float[Array, "p q"]:
        """wᵀDw."""

        def step(total: Array, samples: Samples, fresh: Array) -> Array:
            return total + self._losses(w, _only(fresh, Samples(*samples[:2])))[1]

        return self._fold_samples(step, jnp.zeros_like(w[0]), self._pass_rows(w))

    def _losses(self, w: Array, samples: Samples) -> tuple[Array, Array]:
        """|Lw − y|² and |Jw − g|² over `samples`."""
        coefficients = w.reshape(len(w), -1) / self.unit[:, None]
        jacobian: Callable = jax.jacrev if coefficients.shape[1] < self.rank else jax.jacfwd
        if coefficients.shape[1] == 1:
            jacobian, coefficients = jax.grad, coefficients[:, 0]

        def losses(sample: Samples) -> tuple[Array, Array]:
            local, origin = localize(self.basis, self.space, sample.points)

            def model(z: Array) -> tuple[Array, Array]:
                value = self._as_row(local(z)) @ coefficients
                return value, value

            slopes, value = jacobian(model, has_aux=True)(origin)
            slopes, value = slopes.reshape(*w.shape[1:], -1), value.reshape(w.shape[1:])
            if sample.gradients is not None:
                slopes -= self._gradient_labels(sample)
            energy = sample.slope_weights * jnp.sum(slopes**2, axis=-1)
            if sample.values is None:
                return jnp.zeros_like(energy), energy
            return sample.weights * (value - self.targets(sample)) ** 2, energy

        return jax.tree.map(lambda loss: loss.sum(axis=0), batches.vmap(losses, samples))

    def _slope_rows(self, samples: Samples, directions: int, key: Array) -> Rows:
        """Derivatives along every axis, or along random signs if there are more axes than that."""

        def rows(sample: Samples, key: Array) -> Rows:
            local, origin = localize(self.basis, self.space, sample.points)
            if origin.size <= directions:
                vectors, share = jnp.eye(origin.size, dtype=origin.dtype), 1.0
            else:
                vectors, share = _random_signs(key, directions, origin), 1 / directions
            slopes = jax.vmap(
                lambda vector: jax.jvp(lambda z: self._as_row(local(z)), (origin,), (vector,))[1]
            )(vectors)
            if sample.gradients is None:
                targets = jnp.zeros((len(vectors), len(self.label_offset)), slopes.dtype)
            else:
                targets = vectors @ self._gradient_labels(sample).T
            return Rows(
                slopes / self.unit, targets, jnp.full(len(vectors), share * sample.slope_weights)
            )

        blocks = batches.vmap(rows, samples, jax.random.split(key, len(samples.slope_weights)))
        return jax.tree.map(lambda block: block.reshape(-1, *block.shape[2:]), blocks)

    def _gradient_labels(self, sample: Samples) -> Float[Array, "q r"]:
        components = jax.vmap(lambda v: self.space.components(sample.points, v))(sample.gradients)
        return components / self.label_unit

    def _evaluate(self, x: Any) -> Float[Array, " n"]:
        return self._as_row(self.basis(x))

    def _as_row(self, values: Any) -> Float[Array, " n"]:
        return as_row(values, self.labeled.slope_weights.dtype)

    def _fold_samples(self, step: Callable, carry: _State, rows: int) -> _State:
        for samples in (self.labeled, self.unlabeled):
            if samples is not None:
                carry = batches.fold_chunks(step, carry, samples, rows)
        return carry

    def _sketch_directions(self) -> int:
        """Directions per sample: enough for a good sketch of D, and more while they are cheap."""
        n = len(self.unit)
        cheap = min(_CHEAP_FLOPS // n**2, _CHEAP_ENTRIES // self._entries(), _CHEAP_ROWS)
        samples = sum(len(s.slope_weights) for s in (self.labeled, self.unlabeled) if s is not None)
        return min(-(-max(_SKETCH_ROWS_PER_FUNCTION * n, cheap) // samples), self.rank)

    def _entries(self) -> int:
        return max(self.footprint, self.rank)

    def _pass_rows(self, w: Array) -> int:
        columns = w[0].size
        return batches.chunk_rows(
            max(self._entries() * min(columns, self.rank), columns * self.rank)
        )


class Data(NamedTuple):
    """The validated arguments of a fit."""

    space: Space
    basis: Any
    x: Any
    y: Array
    weights: Array | None
    gradients: Any = None
    unlabeled: Any = None

    def problem(self) -> LeastSquares:
        count = len(self.y)
        dtype = jnp.result_type(*jax.tree.leaves((self.x, self.y, self.weights, self.gradients)))
        weights = jnp.ones(count, dtype) if self.weights is None else self.weights.astype(dtype)
        weights /= weights.sum()
        extra = 0 if self.unlabeled is None else batches.length(self.unlabeled)
        gradients = jax.tree.map(
            lambda v: v.reshape(count, -1, *v.shape[self.y.ndim :]), self.gradients
        )
        values = self.y.reshape(count, -1).astype(dtype)
        labeled = Samples(self.x, weights * (count / (count + extra)), weights, values, gradients)
        unlabeled = Samples(self.unlabeled, jnp.full(extra, 1 / (count + extra), dtype))
        return LeastSquares(self.space, self.basis, labeled, unlabeled if extra else None)


def root_weighted(block: Rows) -> Float[Array, "c n+q"]:
    """The rows and their targets side by side, times the square roots of the weights."""
    return safe_sqrt(block.weights)[:, None] * jnp.hstack([block.rows, block.targets])


def _only(fresh: Array, samples: Samples) -> Samples:
    weights = None if samples.weights is None else samples.weights * fresh
    return samples._replace(weights=weights, slope_weights=samples.slope_weights * fresh)


def _power_of_two(x: Array) -> Array:
    """About `x`, and such that dividing by it rounds nothing."""
    return jnp.ldexp(jnp.ones_like(x), jnp.frexp(x)[1] - 1)


def _random_signs(key: Array, count: int, like: Array) -> Float[Array, "count r"]:
    """Independent ±1, at one random bit each."""
    words = jax.random.bits(key, (count, -(-like.size // 32), 1), jnp.uint32)
    bits = (words >> jnp.arange(32, dtype=jnp.uint32)) & 1
    return 1 - 2 * bits.reshape(count, -1)[:, : like.size].astype(like.dtype)
