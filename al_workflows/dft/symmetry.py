"""A crystal's symmetry and primitive cell."""

import os
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import spglib
from pymatgen.core import Structure

from al_workflows.arrays import Floats


def space_group(structure: Structure) -> int | None:
    """Return the space group's number, to the Materials Project's 0.1 Å but at a set density."""
    lattice = structure.lattice.scale(20 * len(structure)).matrix
    found = _ask(
        spglib.get_symmetry_dataset, (lattice, structure.frac_coords, structure.atomic_numbers), symprec=0.1
    )
    return None if found is None else int(found.number)


def standard_primitive(structure: Structure) -> Structure:
    """Return the primitive cell, made exactly symmetric and turned to the standard axes.

    pw.x finds the symmetry of no other cell, and then needs many times the k-points. Sites of opposite
    ``magmom`` stay distinct.
    """
    is_down = np.array(structure.site_properties.get("magmom", [0] * len(structure))) < 0
    kinds = 2 * np.array(structure.atomic_numbers) + is_down
    found = _ask(
        spglib.standardize_cell,
        (structure.lattice.matrix, structure.frac_coords, kinds),
        to_primitive=True,
        symprec=1e-3,
    )
    lattice, coords, kinds = found or (structure.lattice.matrix, structure.frac_coords, kinds)
    return Structure(
        lattice, (kinds // 2).tolist(), coords, site_properties={"magmom": (1 - 2 * (kinds % 2)).tolist()}
    )


class Outline(NamedTuple):
    """The size and proportions of a primitive cell: enough to tell most polymorphs apart without matching."""

    n_sites: int
    edges: Floats
    """The three shortest, at unit volume."""

    @classmethod
    def of(cls, structure: Structure) -> Self:
        """Reduce a structure as pymatgen's matcher does."""
        primitive = structure.get_reduced_structure().get_primitive_structure()
        edges = np.sort(primitive.lattice.get_niggli_reduced_lattice().abc)
        return cls(len(primitive), edges / np.cbrt(primitive.volume))

    def resembles(self, other: Self) -> bool:
        """Whether the two could match with lengths within 1 % and angles within half a degree."""
        return self.n_sites == other.n_sites and np.allclose(self.edges, other.edges, rtol=0.05)


def _ask(function: Callable[..., Any], cell: Any, **options: Any) -> Any:
    os.environ.setdefault("SPGLIB_WARNING", "OFF")  # it would print each tolerance that it gives up
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Set OLD_ERROR_HANDLING")
        return function(cell, **options)
