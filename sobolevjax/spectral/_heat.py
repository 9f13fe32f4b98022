"""The heat kernel, the heat flow and the diffusion distance of a spectrum."""

from collections.abc import Callable
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from sobolevjax.spaces import Euclidean, Space, Status
from sobolevjax.spaces import _batches as batches
from sobolevjax.spaces._checks import as_array, as_nonnegative, is_traced
from sobolevjax.spaces._compile import Module, as_module, compiled
from sobolevjax.spaces._status import raise_on_failure
from sobolevjax.spectral._spectrum import Spectrum
from sobolevjax.spectral._truncation import RTOL, Truncation, as_number, working

Measure = Literal["volume", "probability"]


def heat_kernel(
    spectrum: Spectrum,
    x: Any,
    y: Any,
    t: ArrayLike,
    *,
    pairwise: bool = False,
    measure: Measure = "volume",
    rtol: float = RTOL,
) -> Float[Array, "..."]:
    """pₜ(x, y) = Σ e^(−λᵢt) φᵢ(x) φᵢ(y), the kernel of e^(tΔ) (Tewodrose, equation 2.1).

    Args:
        x, y: points or batches, broadcast row by row, or with `pairwise` two batches, for a matrix.
        measure: against which pₜ(x, ·) integrates to 1. "probability" needs no volume.
        rtol: the error allowed for the missing eigenpairs, relative to the mean of pₜ(x, x). A time
            too short for that is refused. Values below this level are noise, and may be negative.
    """
    t = as_number(t, "t")
    xp, time, eigenvalues, mass = working(t, spectrum.eigenvalues, total_mass(spectrum, measure))
    decay = (xp.exp(-eigenvalues * time) / mass).astype(spectrum.eigenvalues.dtype)
    decay = Truncation.of(spectrum).require(decay, t, rtol, slopes=False)
    return _kernel(*_eigenfunctions_at(spectrum, x, y, pairwise), decay, pairwise)


def diffusion_distance(
    spectrum: Spectrum, x: Any, y: Any, t: ArrayLike, *, pairwise: bool = False, rtol: float = RTOL
) -> Float[Array, "..."]:
    """(Σ e^(−2λᵢt) (ψᵢ(x) − ψᵢ(y))²)^½, with the eigenfunctions ψᵢ of `spectrum`.

    This is ‖pₜ(x, ·) − pₜ(y, ·)‖ in L² for the probability measure, and ‖I₂ₜ(x) − I₂ₜ(y)‖. The
    arguments are those of `heat_kernel`.
    """
    t = as_number(t, "t")
    xp, time, eigenvalues = working(t, spectrum.eigenvalues)
    varying = np.arange(len(eigenvalues)) > 0
    decay = (varying * xp.exp(-eigenvalues * time)).astype(spectrum.eigenvalues.dtype)
    decay = Truncation.of(spectrum).require(decay, t, rtol, slopes=True, speed=2)
    return _distance(*_eigenfunctions_at(spectrum, x, y, pairwise), decay, pairwise)


class HeatFlow(Module):
    """The function e^(tΔ)f = Σ coefficients[i] ψᵢ. Call it on one point, or use `predict`."""

    spectrum: Spectrum
    coefficients: Float[Array, "k *q"]
    t: Float[Array, ""]

    def __call__(self, x: Any) -> Float[Array, "*q"]:
        return jnp.matmul(self.spectrum(x), self.coefficients, precision="highest")

    def predict(self, x: Any) -> Float[Array, "N *q"]:
        """The values at a batch of N points."""
        return jnp.matmul(self.spectrum.transform(x), self.coefficients, precision="highest")

    def __repr__(self) -> str:
        if is_traced(self) or np.ndim(self.t) or self.t is None:
            return super().__repr__()
        space = type(self.spectrum.space).__name__
        return f"HeatFlow(on {space}, t={float(self.t):.3g}, k={len(self.coefficients)})"


def heat_flow(
    spectrum: Spectrum, f: Callable | ArrayLike, t: ArrayLike, *, rtol: float = RTOL
) -> HeatFlow:
    """The solution at time t ≥ 0 of ∂u/∂t = Δu that starts from `f`.

    Args:
        f: a function of one point, or its values (N,) or (N, q) at `spectrum.points`.
        rtol: the error allowed in L², relative to the standard deviation of `f`. The part of `f`
            that the eigenfunctions miss must have decayed that far by time t.
    """
    t, rtol = as_nonnegative(t, "t"), as_number(rtol, "rtol")
    if t.ndim:
        raise ValueError(f"t must be one number, but has shape {t.shape}")
    if callable(f):
        f = batches.evaluate(as_module(f, "f"), spectrum.points)
    values, count = as_array(f, "f"), len(spectrum.weights)
    if values.ndim not in (1, 2) or len(values) != count:
        raise ValueError(
            f"f has shape {values.shape}, but needs a number or a vector for each of the "
            f"spectrum's {count} points"
        )
    functions = spectrum.transform(spectrum.points)
    coefficients, missed = _flow(functions, spectrum.weights, spectrum.eigenvalues, values, t)
    xp, time, missed, rate = working(t, missed, Truncation.of(spectrum).following)
    error = missed * xp.exp(-rate * time)
    message = "t is too short for the part of f that the eigenfunctions miss; raise t, k or rtol"
    if not is_traced(error) and error > rtol and rate > 0:
        least = 1.005 * np.log(missed / rtol) / rate
        message += f". The error is up to {error:.2g} of f, and is below rtol from t = {least:.3g}"
    status = xp.where(error <= rtol, Status.OK, Status.INVALID_INPUT)
    coefficients = raise_on_failure(coefficients, status, {Status.INVALID_INPUT: message})
    return HeatFlow(spectrum, coefficients, t)


def total_mass(spectrum: Spectrum, measure: Measure) -> ArrayLike:
    """The mass of the whole space under `measure`."""
    if measure not in ("volume", "probability"):
        raise ValueError(f"measure must be 'volume' or 'probability', but is {measure!r}")
    if measure == "probability":
        return 1.0
    return known(spectrum, "volume", "pass measure='probability'")


def known(spectrum: Any, field: Literal["volume", "dim"], remedy: str) -> Any:
    """The volume or the dimension, or a `ValueError` that names the `remedy`."""
    if (value := getattr(spectrum, field)) is None:
        raise ValueError(
            f"this needs spectrum.{field}, which is unknown for this spectrum on "
            f"{type(spectrum.space).__name__}; {remedy}, or set it with "
            f"dataclasses.replace(spectrum, {field}=...)"
        )
    return value


def values_at(space: Space, evaluate: Callable, x: Any, y: Any, pairwise: bool) -> tuple:
    """`evaluate` of two points or batches, which must be fit to be paired."""
    convert = space.as_batch if pairwise else space.as_points
    points = {"x": convert(x, "x")} | ({} if y is x else {"y": convert(y, "y")})
    lengths = {name: batches.length(z) for name, z in points.items() if space.is_batch(z)}
    if not pairwise and len(set(lengths.values()) - {1}) > 1:
        raise ValueError(
            f"batches must be of equal length to be paired, but are {lengths}; for all pairs, "
            "pass pairwise=True"
        )
    values = list(map(evaluate, points.values()))
    return values[0], values[-1]


def _eigenfunctions_at(spectrum: Spectrum, x: Any, y: Any, pairwise: bool) -> tuple[Array, Array]:
    def evaluate(z: Any) -> Array:
        return spectrum.transform(z) if spectrum.space.is_batch(z) else _at_point(spectrum, z)

    return values_at(spectrum.space, evaluate, x, y, pairwise)


@compiled
def _at_point(spectrum: Spectrum, x: Any) -> Array:
    return spectrum(x)


@compiled
def _kernel(at_x: Array, at_y: Array, decay: Array, pairwise: bool) -> Array:
    return (at_x * decay) @ at_y.T if pairwise else (at_x * at_y) @ decay


@compiled
def _distance(at_x: Array, at_y: Array, decay: Array, pairwise: bool) -> Array:
    target = Euclidean(len(decay))
    return (target.pairwise if pairwise else target.distance)(at_x * decay, at_y * decay)


@compiled
def _flow(functions: Array, weights: Array, eigenvalues: Array, values: Array, t: Array) -> tuple:
    """The coefficients at time t, and the norm of what the eigenfunctions miss relative to f's."""
    table = values.reshape(len(values), -1)
    # Shifting by one value first keeps a large offset from swallowing the digits of the rest.
    offset = table[0] + weights @ (table - table[0])
    table -= offset
    # Least squares is exact on the span even where the quadrature is not.
    weighted = functions.T * weights
    coefficients = jnp.linalg.solve(weighted @ functions, weighted @ table)
    residual, spread = (weights @ part**2 for part in (table - functions @ coefficients, table))
    missed = jnp.sqrt(jnp.max(residual / jnp.where(spread > 0, spread, 1)))
    coefficients = (jnp.exp(-eigenvalues * t)[:, None] * coefficients).at[0].add(offset)
    return coefficients.reshape(-1, *values.shape[1:]).astype(values.dtype), missed
