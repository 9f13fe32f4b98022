"""Learn the Wasserstein distance to one handwritten digit, and compare it with the exact solver."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from jaxtyping import Array
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import sobolevjax as sj
from sobolevjax import spaces

_SOLVES = 1024


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m sobolevjax", description=__doc__)
    parser.add_argument("--plot", type=Path, default="sobolevjax-demo.png", help="file to write")
    path = parser.parse_args().plot
    if not path.parent.is_dir():
        parser.error(f"--plot: the folder {path.parent} does not exist")

    images = load_digits().images
    digits = spaces.Measure.from_images(images).normalized()
    order = 1 + np.random.default_rng(0).permutation(len(images) - 1)
    reference, train, test = digits[0], digits[order[:_SOLVES]], digits[order[_SOLVES:]]
    space = spaces.Wasserstein(spaces.Euclidean(2))

    print(
        f"Learning W₂² from scikit-learn's 8×8 digits to a zero, with {_SOLVES} solves", flush=True
    )
    model = sj.surrogate.train(space, train, reference=reference, solves=_SOLVES)
    print(model, flush=True)

    exact, exact_seconds = _timed(lambda: space.transport(test, reference).cost)
    learned, learned_seconds = _timed(lambda: model.cost(test))
    low, high = model.interval(test)
    error = np.mean(np.abs(learned / exact - 1))
    print(f"Mean relative error of W₂² on {len(test)} held-out digits: {error:.2%}")
    print(f"The 95% intervals cover {np.mean((low <= exact) & (exact <= high)):.1%} of them")
    print(
        f"Exact solver {exact_seconds * 1e3:.1f} ms, surrogate {learned_seconds * 1e3:.1f} ms: "
        f"a speed-up of {exact_seconds / learned_seconds:.0f}×"
    )
    _figure(images[0], images[order[_SOLVES:]], exact, learned).savefig(path, dpi=150)
    print(f"Saved {path}")


def _timed(function: Callable[[], Array]) -> tuple[np.ndarray, float]:
    """The result and the best of three times, which leaves out compilation."""
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        result = np.asarray(function())
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def _figure(
    reference: np.ndarray, images: np.ndarray, exact: np.ndarray, learned: np.ndarray
) -> Figure:
    figure = Figure(figsize=(6, 6.6), layout="constrained")
    axes = figure.subplot_mosaic("abcdef;SSSSSS", height_ratios=(1, 5.5))
    exact, learned = np.sqrt(exact), np.sqrt(learned)
    shown = np.argsort(learned)[np.linspace(0, len(learned) - 1, 5).astype(int)]
    titles = ["reference", *(f"W₂ ≈ {distance:.3f}" for distance in learned[shown])]
    for name, image, title in zip("abcdef", [reference, *images[shown]], titles, strict=True):
        axes[name].imshow(image, cmap="gray_r")
        axes[name].set_title(title, fontsize=9)
        axes[name].set_axis_off()
    axes["S"].axline((exact.min(), exact.min()), slope=1, color="0.6", linewidth=1)
    axes["S"].scatter(exact, learned, s=6, alpha=0.6, linewidths=0)
    axes["S"].set(xlabel="exact W₂ of a held-out digit to the reference", ylabel="learned W₂")
    return figure


if __name__ == "__main__":
    main()
