"""Timing, reporting and data loading for the benchmarks."""

import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np


class Timing(NamedTuple):
    first: float  # seconds, compilation included
    best: float
    result: Any


def timed(f, repeats=3):
    """Call `f` once, and then `repeats` more times."""
    seconds = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        result = jax.block_until_ready(f())
        seconds.append(time.perf_counter() - start)
    return Timing(seconds[0], min(seconds[1:] or seconds), result)


def report(work, ours, peer_name, peer_seconds, goal):
    """Print one comparison."""
    ratio = peer_seconds / ours.best
    verdict = f"{ratio:,.1f}× faster" if ratio >= 1 else f"{1 / ratio:.2f}× its time"
    print(
        f"{work}: {ours.best:.3g} s (first call {ours.first:.3g} s)\n"
        f"    {peer_name}: {peer_seconds:.3g} s; {verdict} (goal: {goal})",
        flush=True,
    )


def load_images(data_dir, name):
    """The training and test images in `name`.npz, a file in Keras' layout."""
    with np.load(Path(data_dir) / f"{name}.npz") as data:
        return data["x_train"], data["x_test"]
