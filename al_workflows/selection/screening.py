"""Candidates that are not worth a calculation, however uncertain they are."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial import KDTree

from al_workflows.arrays import Floats, Ints, Mask
from al_workflows.models.copies import feature_spread, find_chains, project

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
    points = _points([known, candidates], np.concatenate([known_compositions, compositions]))
    old, new = np.split(points, [len(known)])
    is_copy: Mask = np.isfinite(new).all(axis=1)  # a structure that failed has NaN
    tree = KDTree(np.unique(old, axis=0))
    is_copy[is_copy] = np.isfinite(tree.query(new[is_copy], distance_upper_bound=_SAME_WITHIN)[0])
    return is_copy


def repeats(candidates: Floats, compositions: NDArray[np.object_], picks: Ints) -> Mask:
    """Mark the picks that are copies of an earlier pick."""
    chains = find_chains(_points([candidates], compositions)[picks], _SAME_WITHIN)
    is_repeat: Mask = pd.Index(chains).duplicated()
    return is_repeat


def _points(matrices: list[Floats], compositions: NDArray[np.object_]) -> Floats:
    """Project the rows, and set compositions apart on one more axis. A table of features may have none."""
    spread = feature_spread(*matrices)
    points = np.vstack([project(rows, spread) for rows in matrices]) * len(spread) ** 0.5
    kinds = pd.factorize(compositions)[0] * np.all(compositions != "")
    return np.column_stack([points, kinds])


def within_budget(costs: Floats, budget: float) -> Ints:
    """Walk down a ranking's costs, and return the places of the materials that still fit the budget."""
    taken = []
    for place, cost in enumerate(costs.tolist()):
        if cost <= budget:
            taken.append(place)
            budget -= cost
    return np.array(taken, np.int64)
