"""The periodic Voronoi tessellation of many structures at once."""

from typing import NamedTuple

import numpy as np

from al_workflows.arrays import Floats, Ints
from al_workflows.features import neighbours, polyhedra
from al_workflows.materials import Crystals

FAILURES = neighbours.FAILURES | {
    polyhedra.INCONSISTENT: "the Voronoi cells do not fill the lattice's volume"
}


class Faces(NamedTuple):
    """The faces of every site's cell. A face's share of the cell's volume is area * distance / 6."""

    status: Ints
    """(structures,) 0, or a key of `FAILURES`; the sites of a failed structure have no faces."""
    starts: Ints
    """(sites + 1,) where each site's faces begin."""
    who: Ints
    """(faces, 2) the neighbour's position in its structure, and the code of its lattice translation."""
    geometry: Floats
    """(faces, 2) the area in Å² and the distance to the neighbour in Å."""

    @property
    def reasons(self) -> list[str]:
        """Why each structure failed; empty where it did not."""
        return [FAILURES.get(status, "") for status in self.status.tolist()]


def tessellate(crystals: Crystals, *, faces_per_site: int = 24) -> Faces:
    """Tessellate well-formed structures. ``faces_per_site`` is only a first guess at the space needed."""
    n_sites = len(crystals.numbers)
    capacity = faces_per_site * n_sites
    status = np.zeros(len(crystals.lattices), np.int64)
    starts = np.zeros(n_sites + 1, np.int64)
    who = np.empty((capacity, 2), np.int64)
    geometry = np.empty((capacity, 2))
    if polyhedra.tessellate_many(
        crystals.lattices, crystals.frac_coords, crystals.offsets, status, starts, who, geometry
    ):
        return Faces(status, starts, who[: starts[-1]], geometry[: starts[-1]])
    return tessellate(crystals, faces_per_site=2 * faces_per_site)
