"""Runs of many chains."""

import math
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from sobolevjax.spaces._checks import as_count, is_traced
from sobolevjax.spaces._compile import compiled
from sobolevjax.spaces._status import Status, raise_on_failure
from sobolevjax.spaces.markov._kernel import (
    Kernel,
    Outcome,
    State,
    init_chains,
    no_counts,
    run_chains,
)
from sobolevjax.spaces.markov._random import seed_of
from sobolevjax.spaces.markov._starts import as_start
from sobolevjax.walks._chain import Chain
from sobolevjax.walks._walk import Walk, kernel_of

_SEGMENT_BYTES = 2**22
_ALIGNMENT = 64  # JAX takes over host memory without a copy if it is aligned to this
_MOST_STEPS = 2**31 - 2**12
_MOST_LOST = 0.01

_LOST = (
    "over 1% of the steps could not be computed: h is too large for the curvature, geodesics meet "
    "an edge or a singularity, or the points have left the range of their dtype. Lower h, use "
    "method='metric', or use float64"
)


def run(
    walk: Walk,
    start: Any,
    steps: int,
    *,
    thin: int,
    burn_in: int,
    key: PRNGKeyArray | None,
    throw: bool,
) -> Chain:
    steps, thin = as_count(steps, "steps"), as_count(thin, "thin")
    burn_in = as_count(burn_in, "burn_in", least=0)
    if thin > steps:
        raise ValueError(f"thin is {thin}, so none of the {steps} steps would be kept; lower it")
    if burn_in + steps > _MOST_STEPS:
        raise ValueError(f"steps and burn_in may add up to {_MOST_STEPS:,}; use more chains")
    points = as_start(walk.manifold, start, weighted=walk.method != "ball")
    rows = steps // thin
    _require_memory(rows, points)
    samples, counts = _advance(*_prepare(walk, points, key), burn_in, thin, rows)
    acceptance, status = _summarize(counts, np.asarray(burn_in + rows * thin, points.dtype))
    chain = Chain(walk, samples, acceptance, status, burn_in, thin)
    return raise_on_failure(chain, status, {Status.NOT_CONVERGED: _LOST}) if throw else chain


@compiled
def _prepare(
    walk: Walk, points: Array, key: PRNGKeyArray | None
) -> tuple[Kernel, State, Outcome, Array]:
    kernel, seed = kernel_of(walk, points.dtype), seed_of(jax.random.key(0) if key is None else key)
    return kernel, init_chains(kernel, points), no_counts(len(points)), seed


def _advance(
    kernel: Kernel, state: State, counts: Outcome, seed: Array, burn_in: int, thin: int, rows: int
) -> tuple[Array, Outcome]:
    """The kept points, and the counts.

    On a CPU, XLA's large results fault in a small page at a time, which costs more than a cheap
    step. So short segments are gathered in NumPy's memory, each while the next is computed. Runs of
    all lengths then share one program, too.
    """
    whole = is_traced(state, seed) or next(iter(state.point.devices())).platform != "cpu"
    capacity = rows if whole else max(1, _SEGMENT_BYTES // state.point.nbytes)

    def segment(first: int, steps: int, thin: int) -> Array:
        nonlocal state, counts
        span = np.array([first, steps, thin], np.int32)
        state, points, counts = run_chains(kernel, state, counts, seed, span, capacity)
        return points

    def rows_from(row: int) -> Array:
        return segment(burn_in + row * thin, min(capacity, rows - row) * thin, thin)

    if burn_in:
        segment(0, burn_in, burn_in)
    pending = rows_from(0)
    if whole:
        return pending, counts
    samples = _aligned_empty((rows, *state.point.shape), state.point.dtype)
    for row in range(0, rows, capacity):
        ready, pending = pending, rows_from(row + capacity) if row + capacity < rows else pending
        samples[row : row + capacity] = np.asarray(ready)[: rows - row]
    return jax.device_put(samples, may_alias=True), counts


@compiled
def _summarize(counts: Outcome, steps: np.ndarray) -> tuple[Array, Array]:
    stayed, lost = (count.astype(steps.dtype) for count in counts)
    failed = (lost.max() > 2 + _MOST_LOST * steps) | (lost.mean() > _MOST_LOST * steps)
    return 1 - stayed / steps, jnp.where(failed, Status.NOT_CONVERGED, Status.OK)


def _aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    offset = -memory.ctypes.data % _ALIGNMENT
    return memory[offset : offset + size].view(dtype).reshape(shape)


def _require_memory(rows: int, points: Array) -> None:
    size = rows * points.size * points.dtype.itemsize
    known = "SC_PHYS_PAGES" in getattr(os, "sysconf_names", ())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if known else 2**34
    if size > memory / 2:
        raise ValueError(
            f"{rows:,} draws of {len(points):,} chains need {size / 2**30:,.1f} GiB, over half of "
            "this machine's memory; raise thin, or move steps into burn_in"
        )
