"""One pass over many structures, in small parts on all cores."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from al_workflows.features.table import Features
from al_workflows.features.voronoi import Faces, tessellate
from al_workflows.materials import Crystals, Materials
from al_workflows.parallel import slices, thread_map

_STRUCTURES_PER_PART = 128


@dataclass
class Part:
    """A few well-formed structures."""

    crystals: Crystals

    @cached_property
    def faces(self) -> Faces:
        """Their tessellation, computed once for all the featurizers that read it."""
        return tessellate(self.crystals)


class Featurizer(NamedTuple):
    """What fills one table of features."""

    labels: tuple[str, ...]
    blank: NDArray[Any]
    """The row of a structure that fails."""
    compute: Callable[[Part], tuple[NDArray[Any], list[str]]]
    """Returns each structure's row and its reason to fail."""


def in_parts(materials: Materials, *featurizers: Featurizer) -> list[Features]:
    """Return each featurizer's table."""
    defects = materials.defects()
    rows = np.flatnonzero(defects == "")
    well_formed = materials.take(rows).crystals()
    tables = [
        Features(labels, np.repeat(blank[None], len(materials), axis=0), defects.copy())
        for labels, blank, _ in featurizers
    ]

    def fill(some: slice) -> None:
        part = Part(well_formed.part(some))
        for featurizer, (_, values, reasons) in zip(featurizers, tables, strict=True):
            computed, reasons[rows[some]] = featurizer.compute(part)
            succeeded = reasons[rows[some]] == ""
            values[rows[some][succeeded]] = computed[succeeded]

    thread_map(fill, slices(len(rows), _STRUCTURES_PER_PART))
    return tables


def tessellation_defects(materials: Materials) -> NDArray[np.object_]:
    """Return `Materials.defects`, with coincident atoms and collapsed cells too."""
    statuses = Featurizer(("status",), np.array(0), lambda part: (part.faces.status, part.faces.reasons))
    return in_parts(materials, statuses)[0].reasons
