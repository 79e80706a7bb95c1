"""A per-element correction that carries one code's labels over to another's."""

from typing import NamedTuple, Self

import numpy as np

from al_workflows.arrays import Floats, Ints, Mask, rmse
from al_workflows.materials import SYMBOLS, holds_any

MIN_MATERIALS = 3
_RIDGE = 1e-3


class Calibration(NamedTuple):
    """What to add per atom of each element."""

    shifts: Floats
    """(elements,) NaN for an element that no recalculated material has."""
    scatter: float
    """The RMS difference that is left, each material being held out in turn."""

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
        gram = fractions[rows].T @ fractions[rows] + _RIDGE * np.eye(fractions.shape[1])
        return Calibration(np.linalg.solve(gram, fractions[rows].T @ (known - calculated)[rows]), np.nan)

    everyone = np.arange(len(known))
    held_out = [
        fit(everyone != row).apply(fractions[[row]], calculated[[row]], target)[0] for row in everyone
    ]
    shifts = np.where(fractions.any(axis=0), fit(everyone >= 0).shifts, np.nan)
    return Calibration(shifts, rmse(held_out - known))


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
