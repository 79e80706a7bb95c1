"""Kernel fits to a target that piles up at its lowest value, as band gaps do at 0."""

from typing import NamedTuple

import numpy as np

from al_workflows.arrays import Floats, Ints, Mask
from al_workflows.models.lapack import cholesky_in_place, solve, whiten
from al_workflows.models.metric import factorize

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
    # With the bounds last, leaving some out changes only the factor's last corner.
    rows, n_exact = np.argsort(at_floor, kind="stable"), np.count_nonzero(~at_floor)
    lower = factorize(points[rows], ridge)
    if at_floor.any():
        corner = np.tril(lower[n_exact:, n_exact:])
        binds, corner = _binding_bounds(corner, corner @ whiten(lower, targets[rows])[n_exact:])
        kept = np.append(np.full(n_exact, True), binds)
        rows, lower = rows[kept], lower.T[np.ix_(kept, kept)].T
        lower[n_exact:, n_exact:] = corner
    weights = np.zeros(len(points), np.float32)
    weights[rows] = solve(lower, targets[rows])
    return Fit(weights, rows, lower)


def _binding_bounds(lower: Floats, bounds: Floats) -> tuple[Mask, Floats]:
    """Return which upper bounds hold down a process with this Cholesky factor, and their own factor."""
    covariance, binds = lower @ lower.T, np.full(len(bounds), True)
    for _ in range(_REVISIONS):
        weights = np.zeros_like(bounds)
        weights[binds] = solve(lower, bounds[binds])
        # A bound counts if it pulls the fit down, or if the fit has broken it.
        wanted = np.where(binds, weights < 0, covariance @ weights > bounds)
        if np.array_equal(wanted, binds):
            break
        binds = wanted
        lower = cholesky_in_place(covariance[np.ix_(binds, binds)])
    return binds, lower
