"""A table of features, whichever featurizer made it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from al_workflows.materials import Crystals, Materials
from al_workflows.parallel import slices, thread_map

_STRUCTURES_PER_TASK = 128


class Features(NamedTuple):
    """One row of features per material."""

    labels: tuple[str, ...]
    values: NDArray[Any]
    """(materials, features) numbers, or (materials,) packed graphs."""
    reasons: NDArray[np.object_]
    """Why each material has no features; empty where it has."""


def in_parts(
    compute: Callable[[Crystals], tuple[NDArray[Any], list[str]]],
    materials: Materials,
    labels: tuple[str, ...],
    values: NDArray[Any],
) -> Features:
    """Fill ``values`` on all cores, given a function from structures to their rows and reasons to fail."""
    reasons = materials.defects()
    rows = np.flatnonzero(reasons == "")
    well_formed = materials.take(rows).crystals()

    def fill(part: slice) -> None:
        computed, reasons[rows[part]] = compute(well_formed.part(part))
        succeeded = reasons[rows[part]] == ""
        values[rows[part][succeeded]] = computed[succeeded]

    thread_map(fill, slices(len(rows), _STRUCTURES_PER_TASK))
    return Features(labels, values, reasons)
