"""How well a model fits, and how it got there."""

from typing import Any

import numpy as np
from jaxtyping import ArrayLike
from matplotlib.axes import Axes

from sobolevjax.neural import History
from sobolevjax.plot._axes import add_legend, as_numpy, as_values, axes, dot_size
from sobolevjax.regression import Fit


def validation_curve(
    fit: Fit, x: Any, y: ArrayLike, *, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """The mean squared error on the labelled points `x` against the penalty, with its minimum.

    Args:
        fit: a fit that was given a vector as `lam`, or as `ridge`.
        x, y: points and their labels, held out of the fit or not.
        label: the entry in the legend.
    """
    if not isinstance(fit, Fit) or fit.lam.ndim != 1:
        raise ValueError(
            "fit must be a Fit with several penalties, as from "
            "sobolevjax.fit(space, x, y, lam=np.logspace(-6, 0, 13))"
        )
    predicted, y = np.asarray(fit.predict(x), float), as_numpy(y, "y")
    count, width = len(predicted), predicted[0, 0].size
    if y.shape[:1] != (count,) or y.size != count * width:
        raise ValueError(f"y has shape {y.shape}, but must be {predicted[:, 0].shape}")
    residuals = predicted.reshape(count, -1, width) - y.reshape(count, 1, width)
    errors = np.mean(residuals**2, axis=(0, 2))
    by_ridge = np.ptp(np.asarray(fit.lam)) == 0 < np.ptp(np.asarray(fit.ridge))
    penalties = np.asarray(fit.ridge if by_ridge else fit.lam, float)
    order, best = np.argsort(penalties), np.argmin(errors)

    ax = axes(ax)
    (line,) = ax.plot(penalties[order], errors[order], marker=".", label=label)
    ax.scatter(penalties[best], errors[best], s=90, facecolors="none", edgecolors=line.get_color())
    if penalties.min() > 0:
        ax.set_xscale("log")
    elif penalties.max() > 0:
        decade = np.floor(np.log10(penalties[penalties > 0].min()) + 1e-6)
        ax.set_xscale("symlog", linthresh=10**decade)
    ax.set(xlabel="ridge" if by_ridge else "λ", ylabel="mean squared error")
    _use_logarithms(ax, errors)
    add_legend(ax)
    return ax


def history(model: Any, *, ax: Axes | None = None) -> Axes:
    """The training loss and the validation error against the step, and the step that was kept.

    Args:
        model: a result of `neural.fit` or `surrogate.train_pairwise`, or its `history`.
    """
    course = getattr(model, "history", model)
    if not isinstance(course, History):
        raise ValueError(
            "model has no history of training; pass a result of neural.fit or "
            "surrogate.train_pairwise"
        )
    ax, steps = axes(ax), np.asarray(course.steps)
    curves = {"training loss": course.loss, "validation error": course.validation}
    for name, values in curves.items():
        if values is not None:
            ax.plot(steps, np.asarray(values), label=name)
    ax.axvline(int(course.best_step), color="0.6", linestyle=":", label="kept")
    ax.set_xlabel("step")
    _use_logarithms(ax, np.asarray(course.loss))
    add_legend(ax)
    return ax


def predictions(
    true: ArrayLike,
    predicted: ArrayLike,
    *,
    interval: tuple[ArrayLike, ArrayLike] | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Predicted against true values, over the diagonal on which they agree.

    Args:
        true, predicted: (N,) each, or (N, q) to pool several outputs.
        interval: (low, high) around each prediction, as from `Surrogate.interval`.
        label: the entry in the legend.
    """
    true = as_numpy(true, "true").ravel()
    if not len(true):
        raise ValueError("true is empty")
    predicted = as_values(np.ravel(predicted), "predicted", len(true), "true values")
    ends = [
        as_values(np.ravel(end), "interval", len(true), "true values") for end in interval or ()
    ]
    ax = axes(ax)
    dots = ax.scatter(true, predicted, s=dot_size(len(true)), alpha=0.7, linewidths=0, label=label)
    if ends:
        ax.vlines(true, *ends, color=dots.get_facecolor(), alpha=0.3, linewidth=0.7)
    ax.axline((true.min(), true.min()), slope=1, color="0.6", linewidth=1, zorder=0)
    corners = ax.dataLim.get_points()
    ax.update_datalim([[corners.min()] * 2, [corners.max()] * 2])
    ax.autoscale_view()
    ax.set(xlabel="true", ylabel="predicted", aspect="equal")
    add_legend(ax, loc="upper left")
    return ax


def _use_logarithms(ax: Axes, values: np.ndarray) -> None:
    if (values > 0).all():
        ax.set_yscale("log")
