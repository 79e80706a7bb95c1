"""Element data, as matminer's featurizers see it."""

import warnings
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from al_workflows.arrays import Floats, Mask
from al_workflows.materials import LAST_ELEMENT, Materials

PROPERTIES = (
    "Number",
    "MendeleevNumber",
    "AtomicWeight",
    "MeltingT",
    "Column",
    "Row",
    "CovalentRadius",
    "Electronegativity",
    *(f"N{orbital}{kind}" for kind in ("Valence", "Unfilled") for orbital in ("s", "p", "d", "f", "")),
    "GSvolume_pa",
    "GSbandgap",
    "GSmagmom",
    "SpaceGroupNumber",
)
MAX_CHARGE = 8


class ElementData(NamedTuple):
    """Tables with a row per atomic number. A hole holds the mean of its column, as in matminer."""

    properties: Floats
    """Magpie's value of each of `PROPERTIES`."""
    electronegativity: Floats
    """pymatgen's Pauling electronegativity."""
    charges: Mask
    """Whether each charge from ``-MAX_CHARGE`` up is a common oxidation state."""
    imputed: Mask
    """Whether any of the element's values is a filled hole."""


@cache
def element_data() -> ElementData:
    """Load the tables. matminer's files are read directly, since importing its loader takes seconds."""
    from pymatgen.core.periodic_table import Element

    folder = files("matminer") / "utils" / "data_files" / "magpie_elementdata"
    properties = np.full((LAST_ELEMENT + 1, len(PROPERTIES)), np.nan)
    for column, name in enumerate(PROPERTIES):
        lines = (folder / f"{name}.table").read_text(encoding="utf-8").splitlines()[:LAST_ELEMENT]
        properties[1 : len(lines) + 1, column] = np.genfromtxt([line.strip() or "nan" for line in lines])

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No Pauling electronegativity")
        pauling = {element: element.X or np.nan for element in Element}
    electronegativity = np.full(LAST_ELEMENT + 1, np.nan)
    charges = np.zeros((LAST_ELEMENT + 1, 2 * MAX_CHARGE + 1), bool)
    for number in range(1, LAST_ELEMENT + 1):
        element = Element.from_Z(number)
        electronegativity[number] = pauling[element]
        charges[number, [MAX_CHARGE + charge for charge in element.common_oxidation_states]] = True

    return ElementData(
        np.where(np.isnan(properties), np.nanmean(properties, axis=0), properties),
        np.nan_to_num(electronegativity, nan=np.nanmean(list(pauling.values()))),
        charges,
        np.isnan(properties).any(axis=1) | np.isnan(electronegativity),
    )


def element_data_version() -> str:
    """Hash the tables, which come from the installed libraries."""
    return sha256(b"".join(table.tobytes() for table in element_data())).hexdigest()[:8]


def has_imputed_data(materials: Materials) -> Mask:
    """Mark the materials with an element whose data has a filled hole."""
    return materials.mean_over_sites(element_data().imputed.astype(float)) > 0


def elemental_volumes(materials: Materials) -> Floats:
    """Return each material's volume per site, in Å³, if its atoms kept that of their elements' crystals."""
    return materials.mean_over_sites(element_data().properties[:, PROPERTIES.index("GSvolume_pa")])
