"""Candidates that are not worth a calculation, however uncertain they are."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from al_workflows.arrays import Floats, Ints, Mask
from al_workflows.models.copies import feature_spread
from al_workflows.parallel import slices

NEAR_EMPTY_VOLUME = 100.0  # Å³ per site
_SAME_WITHIN = 0.05  # standard deviations, over all features together


def implausible(volumes: Floats, elemental_volumes: Floats) -> NDArray[np.object_]:
    """Return why each cell is implausible, from its volume per site and that of its elements."""
    reasons = np.full(len(volumes), "", dtype=object)
    reasons[(volumes > NEAR_EMPTY_VOLUME) & (volumes > 2 * elemental_volumes)] = "its cell is nearly empty"
    reasons[volumes < 0.15 * elemental_volumes] = "its cell is far too small for its atoms"
    return reasons


def copies_of(
    known: Floats,
    known_compositions: NDArray[np.object_],
    candidates: Floats,
    compositions: NDArray[np.object_],
) -> Mask:
    """Mark the candidates with the composition and, but for rounding, the features of a known material."""
    spread = feature_spread(known, candidates)
    known_rows = pd.Series(known_compositions).groupby(known_compositions).indices
    is_copy = np.zeros(len(candidates), bool)
    for composition, rows in pd.Series(compositions).groupby(compositions).indices.items():
        if composition in known_rows:
            for part in slices(len(rows), 256):
                apart = cdist(candidates[rows[part]] / spread, known[known_rows[composition]] / spread)
                is_copy[rows[part]] = apart.min(axis=1) < _SAME_WITHIN
    return is_copy


def within_budget(costs: Floats, budget: float) -> Ints:
    """Walk down a ranking's costs, and return the places of the materials that still fit the budget."""
    taken = []
    for place, cost in enumerate(costs.tolist()):
        if cost <= budget:
            taken.append(place)
            budget -= cost
    return np.array(taken, np.int64)
