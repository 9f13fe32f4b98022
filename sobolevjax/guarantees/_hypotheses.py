"""The hypotheses of the bounds that a fit, or held-out data, can be seen to break."""

import equinox as eqx
import numpy as np

from sobolevjax.forms import Cheeger
from sobolevjax.regression import Fit

_SPLIT = "; guarantees.split_fit chooses on other points"


def against_both(fit: Fit, y: np.ndarray, noise: float | None, field: Cheeger | None) -> list[str]:
    """What voids every bound, and shows without a projection."""
    chosen = [("the basis", fit.adapted), ("λ", fit.cv_error is not None)]
    names = [name for name, was_chosen in chosen if was_chosen]
    verb = "were" if len(names) > 1 else "was"
    reasons = {
        f"{' and '.join(names)} {verb} chosen on the fitting sample{_SPLIT}": names,
        "the samples have unequal weights": fit.sample.weighted,
        "the fit matched gradients, and the theorems cover only values": fit.sample.gradients,
        "the fit is not clipped; give fit a bound=M with |f| ≤ M": fit.bound is None,
        f"labels reach {np.abs(y).max():.3g}, beyond the fit's bound; raise the bound, or give the "
        "noise if that is the cause": not noise and exceeds_bound(fit, y),
        "the fit penalised another energy than the one asked for": (
            fit.lam > 0 and not eqx.tree_equal(field, fit.cheeger)
        ),
    }
    return [reason for reason, applies in reasons.items() if applies]


def against_paper(fit: Fit) -> list[str]:
    """What takes a fit outside the paper's theorems, though the sharp bound covers it."""
    reasons = {
        "the fit has a ridge": fit.ridge > 0,
        "the penalty averages over unlabeled points too": fit.lam > 0 and fit.sample.unlabeled > 0,
        f"the Cheeger field was estimated on the fitting sample{_SPLIT}": has_own_field(fit),
    }
    return [reason for reason, applies in reasons.items() if applies]


def exceeds_bound(fit: Fit, y: np.ndarray) -> bool:
    return fit.bound is not None and bool(np.abs(y).max() > float(fit.bound) * (1 + 1e-6))


def has_own_field(fit: Fit) -> bool:
    """Whether the penalty's field depends on the fitting sample."""
    return fit.cheeger is not None and fit.cheeger.points is None and bool(fit.lam > 0)
