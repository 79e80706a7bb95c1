"""Whether held-out errors show a subset to be enough. A few wrong or lucky labels must not decide that."""

import numpy as np

from al_workflows.arrays import Floats, Mask, rmse
from al_workflows.evaluation.curves import TOLERANCE
from al_workflows.selection.suspects import fenced

_ORDINARY_SHARE = 0.98
_TIMES_THE_RMSE = 15.0
_ONE_SIDED_95 = 1.645


def are_wild(full_errors: Floats) -> Mask:
    """Mark errors so large that they would hide what a subset loses on all the other rows."""
    sizes = np.abs(full_errors)
    ordinary = sizes <= np.quantile(sizes, _ORDINARY_SHARE)
    wild: Mask = ~ordinary & (sizes > _TIMES_THE_RMSE * rmse(sizes[ordinary]))
    return wild


def are_dominant(full_errors: Floats) -> Mask:
    """Mark the wild errors if they make up most of the squared error, and otherwise none."""
    wild = are_wild(full_errors)
    dominant: Mask = wild & (np.sum(full_errors[wild] ** 2) > np.sum(full_errors[~wild] ** 2))
    return dominant


def hide_progress(errors: Floats, labels: Floats, *, learned: Floats) -> Mask:
    """Mark the dominant errors of a small test set, if their labels are also far from all others.

    Among a few materials, such as four metals and an insulator, an ordinary error can look wild.
    """
    is_far = labels != fenced(np.concatenate([labels, learned]))[: len(labels)]
    hiding: Mask = are_dominant(errors) & is_far
    return hiding


def loses_little(errors: Floats, full_errors: Floats) -> bool:
    """Tell whether an RMSE is within `TOLERANCE` of the full one, on enough rows to rule out twice that."""
    excess = errors**2 - ((1 + 2 * TOLERANCE) * full_errors) ** 2
    upper_bound = float(excess.mean() + _ONE_SIDED_95 * excess.std() / len(excess) ** 0.5)
    return rmse(errors) <= (1 + TOLERANCE) * rmse(full_errors) and upper_bound <= 0
