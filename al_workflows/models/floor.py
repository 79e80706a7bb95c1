"""Kernel fits to a target that piles up at its lowest value, as band gaps do at 0."""

from typing import NamedTuple

import numpy as np

from al_workflows.arrays import Floats, Ints, Mask
from al_workflows.models.lapack import cholesky_in_place, solve, whiten
from al_workflows.models.metric import factorize, matern

_SHARE_AT_FLOOR, _FEWEST_AT_FLOOR = 0.05, 5
_REVISIONS = 2  # more change the error by under 0.5 %


class Fit(NamedTuple):
    """A coefficient for each point, the rows whose coefficient is in use, and their Cholesky factor."""

    weights: Floats
    binding: Ints
    factor: Floats


def find_floor(labels: Floats) -> float:
    """Return the lowest label if many equal it, and otherwise minus infinity."""
    n_lowest = np.count_nonzero(labels == labels.min())
    is_pile = max(_FEWEST_AT_FLOOR, _SHARE_AT_FLOOR * len(labels)) <= n_lowest < len(labels)
    return float(labels.min()) if is_pile else -np.inf


def fit_above(points: Floats, targets: Floats, at_floor: Mask, ridge: float) -> Fit:
    """Fit kernel ridge regression in which a target at the floor is only an upper bound.

    A smooth function can then pass below the floor, instead of bending to stay on it.
    """
    rows, bounded = np.flatnonzero(~at_floor), np.flatnonzero(at_floor)
    lower = factorize(points[rows], ridge)
    if len(bounded):
        # With the bounds last, leaving some out changes only the factor's last rows.
        shared = whiten(lower, matern(points[bounded], points[rows]).T).T
        covariance = matern(points[bounded], points[bounded])
        np.fill_diagonal(covariance, 1 + ridge)
        covariance -= shared @ shared.T
        binds, corner = _binding_bounds(covariance, targets[bounded] - shared @ whiten(lower, targets[rows]))
        lower = _extended(lower, shared[binds], corner)
        rows = np.append(rows, bounded[binds])
    weights = np.zeros(len(points), np.float32)
    weights[rows] = solve(lower, targets[rows])
    return Fit(weights, rows, lower)


def _binding_bounds(covariance: Floats, bounds: Floats) -> tuple[Mask, Floats]:
    """Return which upper bounds hold down a process with this covariance, and their Cholesky factor."""
    binds, lower = np.full(len(bounds), True), cholesky_in_place(covariance.copy())
    for _ in range(_REVISIONS):
        weights = np.zeros(len(bounds), np.float32)
        weights[binds] = solve(lower, bounds[binds])
        # A bound counts if it pulls the fit down, or if the fit has broken it.
        wanted = np.where(binds, weights < 0, covariance @ weights > bounds)
        if np.array_equal(wanted, binds):
            break
        binds = wanted
        lower = cholesky_in_place(covariance[np.ix_(binds, binds)])
    return binds, lower


def _extended(lower: Floats, below: Floats, corner: Floats) -> Floats:
    """Return a factor with more rows, in the order that LAPACK reads."""
    old = len(lower)
    whole = np.zeros([old + len(corner)] * 2, np.float32, order="F")
    whole[:old, :old], whole[old:, :old], whole[old:, old:] = lower, below, corner
    return whole
