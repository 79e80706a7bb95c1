"""Kernel fits to a target that piles up at its lowest value, as band gaps do at 0."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve

from al_workflows.arrays import Floats, Ints, Mask
from al_workflows.models.metric import factorize, matern

_SHARE_AT_FLOOR, _FEWEST_AT_FLOOR = 0.05, 5
_PASSES = 3  # more change the error by under 0.5 %


class Fit(NamedTuple):
    """A coefficient for each point, the rows whose coefficient is in use, and their Cholesky factor."""

    weights: Floats
    binding: Ints
    factor: tuple[Floats, bool]


def find_floor(labels: Floats) -> float:
    """Return the lowest label if many equal it, and otherwise minus infinity."""
    n_lowest = np.count_nonzero(labels == labels.min())
    is_pile = max(_FEWEST_AT_FLOOR, _SHARE_AT_FLOOR * len(labels)) <= n_lowest < len(labels)
    return float(labels.min()) if is_pile else -np.inf


def fit_above(points: Floats, targets: Floats, at_floor: Mask, ridge: float) -> Fit:
    """Fit kernel ridge regression in which a target at the floor is only an upper bound.

    A smooth function can then pass below the floor, instead of bending to stay on it.
    """
    targets = targets.astype(np.float32)
    binds = np.ones(len(points), bool)
    for _ in range(_PASSES):
        rows, weights = np.flatnonzero(binds), np.zeros(len(points), np.float32)
        factor = factorize(points[rows], ridge)
        weights[rows] = cho_solve(factor, targets[rows], check_finite=False)
        # A bound counts if it pulls the fit down, or if the fit has broken it.
        wanted = ~at_floor | (weights < 0)
        wanted[~binds] = matern(points[~binds], points[rows]) @ weights[rows] > targets[~binds]
        if np.array_equal(wanted, binds) or not wanted.any():
            break
        binds = wanted
    return Fit(weights, rows, factor)
