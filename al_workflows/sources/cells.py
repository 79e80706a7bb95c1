"""One structure, in any of the forms that the field uses, as three flat lists."""

import re
import warnings
from functools import cache
from typing import Any, NamedTuple

import gemmi
import numpy as np

from al_workflows.materials import LAST_ELEMENT, MAX_SITES

FULL_OCCUPANCY = 0.999
_SAME_SITE = 1e-3  # in fractional coordinates


class Cell(NamedTuple):
    """The `materials.STRUCTURE_COLUMNS` of one row. A site that is no single element has the number 0."""

    lattice: Any
    numbers: Any
    frac_coords: Any


NO_CELL = Cell(np.empty(0), np.empty(0, np.int64), np.empty(0))


def to_cell(given: Any) -> Cell:
    """Read CIF or POSCAR text; a pymatgen, ASE or JARVIS object or its dictionary; or a database's record."""
    match given:
        case None | "" | float():
            return NO_CELL
        case {"lattice_mat": lattice, "elements": symbols, "coords": coords}:
            return _cell(
                lattice, map(atomic_number, symbols), coords, cartesian=given.get("cartesian", False)
            )
        case {"lattice": {"matrix": lattice}, "sites": sites}:
            return _cell(
                lattice, (_sole_element(site["species"]) for site in sites), [site["abc"] for site in sites]
            )
        case {"lattice": lattice, "numbers": numbers, "frac_coords": coords}:
            return _cell(lattice, numbers, coords)
        case {"lattice_vectors": lattice, "species_at_sites": names, "cartesian_site_positions": coords}:
            species = {entry["name"]: _optimade_element(entry) for entry in given.get("species") or ()}
            return _cell(
                lattice, (species.get(name, atomic_number(name)) for name in names), coords, cartesian=True
            )
        case {"unit_cell": lattice, "sites": sites} | {"_oqmd_unit_cell": lattice, "_oqmd_sites": sites}:
            parts = [site.split("@") for site in sites]
            return _cell(
                lattice, (atomic_number(name) for name, _ in parts), [place.split() for _, place in parts]
            )
        case str():
            return _from_cif(given) if "_cell_length_a" in given.lower() else _from_poscar(given)
    if hasattr(given, "lattice_mat"):
        return to_cell(given.to_dict())
    if hasattr(given, "frac_coords"):
        numbers = (getattr(site.specie, "Z", 0) if site.is_ordered else 0 for site in given)
        return _cell(given.lattice.matrix, numbers, given.frac_coords)
    if hasattr(given, "get_scaled_positions"):
        if given.cell.rank < 3:
            raise ValueError("it has no periodic cell")
        return _cell(given.cell.array, given.numbers, given.positions, cartesian=True)
    raise TypeError(f"it is a {type(given).__name__}, not a structure")


@cache
def atomic_number(name: str) -> int:
    """Return the number of a symbol that may carry a charge or a label, such as ``Fe3+``; else 0."""
    match = re.fullmatch(r"\s*([A-Za-z]{1,2})([\d+\-_.]\S*)?\s*", name)
    number = gemmi.Element(match[1]).atomic_number if match else 0
    return number if number <= LAST_ELEMENT else 0


def _cell(lattice: Any, numbers: Any, coords: Any, *, cartesian: bool = False) -> Cell:
    lattice = np.asarray(lattice, float)
    coords = np.asarray(coords, float)
    if cartesian and coords.size:
        matrix = gemmi.Mat33(lattice.reshape(3, 3).tolist())  # several times quicker to invert than NumPy's
        if not matrix.determinant():
            raise ValueError("its lattice vectors lie in one plane")
        coords = coords.dot(matrix.inverse().tolist())
    return Cell(lattice.ravel(), np.fromiter(numbers, np.int64), coords.ravel())


def _sole_element(species: list[dict[str, Any]]) -> int:
    elements = {entry["element"] for entry in species}
    is_full = sum(entry.get("occu", 1) for entry in species) >= FULL_OCCUPANCY
    return atomic_number(elements.pop()) if is_full and len(elements) == 1 else 0


def _optimade_element(species: dict[str, Any]) -> int:
    pairs = zip(species["chemical_symbols"], species["concentration"], strict=True)
    return _sole_element([{"element": symbol, "occu": share} for symbol, share in pairs])


def _from_cif(text: str) -> Cell:
    blocks = [block for block in gemmi.cif.read_string(text) if len(block.find_values("_atom_site_fract_x"))]
    if len(blocks) != 1:
        raise ValueError(f"the CIF holds {len(blocks)} structures, not one")
    crystal = gemmi.make_small_structure_from_block(blocks[0])
    if not crystal.cell.is_crystal() or not np.isfinite(crystal.cell.volume):
        raise ValueError("the CIF has no complete cell")
    operations = [gemmi.Op(triplet) for triplet in crystal.symops]
    if not operations and crystal.spacegroup:
        operations = list(crystal.spacegroup.operations())
    elif not operations and (crystal.spacegroup_hm or crystal.spacegroup_number > 1):
        raise ValueError(
            "the CIF lists no symmetry operations, and its space group is not known by that name"
        )
    sites = list(crystal.sites)
    numbers = np.array([site.element.atomic_number * (site.occ >= FULL_OCCUPANCY) for site in sites])
    coords = np.array([site.fract.tolist() for site in sites])
    if len(operations) > 1 and len(sites) <= MAX_SITES:
        orbits = [_orbit(place, np.array([op.float_seitz() for op in operations])) for place in coords]
        numbers = np.repeat(numbers, [len(orbit) for orbit in orbits])
        coords = np.concatenate(orbits)
    return _cell(np.array(crystal.cell.orth.mat.tolist()).T, numbers, coords)


def _orbit(place: Any, operations: Any) -> Any:
    """Return a site's distinct images. Averaging those that coincide turns 0.3333 back into a third."""
    images = operations[:, :3, :3] @ place + operations[:, :3, 3]
    apart = images - images[:, None]
    apart -= apart.round()
    same = (np.abs(apart) < _SAME_SITE).all(axis=2)
    exact = images + (apart * same[..., None]).sum(axis=1) / same.sum(axis=1, keepdims=True)
    return exact[same.argmax(axis=1) == np.arange(len(images))] % 1


def _from_poscar(text: str) -> Cell:
    from pymatgen.io.vasp import Poscar

    lines = text.splitlines()
    counts = (word for line in lines[5:7] for word in line.split() if word.isdigit())
    if sum(map(int, counts)) > min(MAX_SITES, len(lines)):
        raise ValueError(f"it declares more sites than it lists, or more than {MAX_SITES:,}")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Elements in POSCAR cannot be determined")
        poscar = Poscar.from_str(text, read_velocities=False)
    if not poscar.true_names:
        raise ValueError("the POSCAR does not name its elements")
    return to_cell(poscar.structure)
