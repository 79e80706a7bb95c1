"""A crystal's symmetry and primitive cell."""

import os
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import spglib
from pymatgen.core import Structure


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


def _ask(function: Callable[..., Any], cell: Any, **options: Any) -> Any:
    os.environ.setdefault("SPGLIB_WARNING", "OFF")  # it would print each tolerance that it gives up
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Set OLD_ERROR_HANDLING")
        return function(cell, **options)
