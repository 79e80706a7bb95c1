"""The structure from which each element's reference energy is calculated."""

from functools import cache

from ase.build import bulk
from ase.collections import dcdft
from pymatgen.core import Structure

# Where the Delta project's crystal is not the ground state, or is missing: AFLOW's prototype of it.
_PROTOTYPES = {
    "S": "A_oF128_70_4h",
    "Mn": "A_cI58_217_ac2g",
    **dict.fromkeys(("La", "Pr", "Nd", "Pm"), "A_hP4_194_ac"),
    "Sm": "A_hR3_166_ac",
    "Pa": "A_tI2_139_a",
    "U": "A_oC4_63_c",
    "Np": "A_oP8_62_2c",
    "Pu": "A_mP16_11_8e",
}
_SIMPLE = ("Ce", "Eu", "Gd", "Tb", "Dy", "Ho", "Er", "Tm", "Yb", "Ac", "Th")
_GASES = ("H", "He", "N", "O", "F", "Ne", "Cl", "Ar", "Kr", "Xe", "Rn")
ELEMENTS = frozenset((*dcdft.names, *_PROTOTYPES, *_SIMPLE))


@cache
def ground_state(symbol: str) -> Structure:
    """Return an element's crystal at 0 K; that of a gas is its molecular solid."""
    if symbol in _PROTOTYPES:
        from pymatgen.analysis.prototypes import AFLOW_PROTOTYPE_LIBRARY

        prototypes = (
            entry["snl"].structure
            for entry in AFLOW_PROTOTYPE_LIBRARY
            if entry["tags"]["aflow"] == _PROTOTYPES[symbol]
        )
        prototype = next(prototypes)
        return Structure(prototype.lattice, [symbol] * len(prototype), prototype.frac_coords)
    atoms = bulk(symbol) if symbol in _SIMPLE else dcdft[symbol]
    moments = atoms.get_initial_magnetic_moments()
    structure = Structure(atoms.cell.array, atoms.numbers.tolist(), atoms.get_scaled_positions())
    if moments.min() < 0:  # antiferromagnetic chromium and oxygen
        return structure.copy({"magmom": moments.tolist()})
    return structure.get_primitive_structure(tolerance=0.01)


def is_gas_reference(structure: Structure) -> bool:
    """Say whether a structure is the `ground_state` of a gas."""
    symbol, *others = structure.symbol_set
    return not others and symbol in _GASES and structure.lattice == ground_state(symbol).lattice
