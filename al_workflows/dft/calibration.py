"""A per-element correction that carries one code's labels over to another's."""

from typing import NamedTuple, Self

import numpy as np

from al_workflows.arrays import Floats, Ints, Mask, rmse
from al_workflows.materials import SYMBOLS, holds_any

MIN_MATERIALS = 3
_RIDGES = np.logspace(-4, 2, 13)
_FOLDS, _REWEIGHTINGS = 20, 5
_FULL_WEIGHT = 2.2  # median held-out errors, or 1.5 standard deviations
_LEAST_WEIGHT = 1e-9


class Calibration(NamedTuple):
    """What to add per atom of each element."""

    shifts: Floats
    """(elements,) NaN for an element that no recalculated material has."""
    scatter: float
    """The RMS difference that is left, on held-out materials."""

    @classmethod
    def from_shifts(cls, shifts: dict[str, float]) -> Self:
        """Rebuild a calibration from the shifts of the elements that it covers."""
        return cls(np.array([shifts.get(symbol, np.nan) for symbol in SYMBOLS]), np.nan)

    def covers(self, fractions: Floats) -> Mask:
        """Mark the materials, given as (materials, elements) fractions, whose elements all have a shift."""
        return ~holds_any(fractions, np.isnan(self.shifts))

    def apply(self, fractions: Floats, labels: Floats, target: str) -> Floats:
        """Correct some labels. A metal's gap stays 0, and no gap falls below that."""
        corrected = labels + fractions @ np.nan_to_num(self.shifts)
        return np.where(labels > 0, corrected.clip(0), labels) if target == "band_gap" else corrected


def calibrate(fractions: Floats, calculated: Floats, known: Floats, target: str) -> Calibration:
    """Fit the shifts from materials that have both labels."""

    def fit(rows: Mask) -> Calibration:
        rows = rows & ((calculated > 0) | (target != "band_gap"))
        return Calibration(_shifts(fractions[rows], (known - calculated)[rows]), np.nan)

    folds, held_out = np.arange(len(known)) % _FOLDS, np.empty(len(known))
    for fold in np.unique(folds):
        rows = folds == fold
        held_out[rows] = fit(~rows).apply(fractions[rows], calculated[rows], target)
    shifts = np.where(fractions.any(axis=0), fit(np.full(len(known), True)).shifts, np.nan)
    return Calibration(shifts, rmse(held_out - known))


def _shifts(fractions: Floats, differences: Floats) -> Floats:
    """Fit shifts that leave their common value only as far as held-out materials bear that out.

    A material that the others predict badly counts for less: two codes may find different magnetic states.
    """
    from sklearn.linear_model import RidgeCV

    if len(differences) < MIN_MATERIALS:
        return np.full(fractions.shape[1], differences.mean() if len(differences) else 0)
    fractions, weights = fractions.astype(float), np.ones(len(differences))
    for _ in range(_REWEIGHTINGS):
        ridge = RidgeCV(_RIDGES, store_cv_results=True).fit(fractions, differences, weights)
        # These are weighted squares.
        errors = np.sqrt(ridge.cv_results_[:, ridge.alpha_ == _RIDGES][:, 0] / weights) + 1e-30
        weights = np.clip((_FULL_WEIGHT * np.median(errors) / errors) ** 2, _LEAST_WEIGHT, 1)
    # The fractions add up to 1, so the intercept is a shift of every element.
    shifts: Floats = ridge.coef_ + ridge.intercept_
    return shifts


def covering(fractions: Floats, costs: Floats, *, n: int, rng: np.random.Generator) -> Ints:
    """Choose ``n`` cheap materials, each time with an element that the chosen ones hold least of."""
    order = np.argsort(costs * rng.lognormal(size=len(costs)))
    waiting, held = fractions[order] > 0, np.zeros(fractions.shape[1])
    chosen: list[int] = []
    while len(chosen) < n and waiting.any():
        element = np.argmin(np.where(waiting.any(axis=0), held, np.inf))
        place = int(np.argmax(waiting[:, element]))
        chosen.append(order[place])
        held += waiting[place]
        waiting[place] = False
    return np.array(chosen, np.int64)
