"""The paper's 273 descriptors, equal to matminer's."""

import numpy as np

from al_workflows.arrays import Floats, column_to_matrix
from al_workflows.features import compositional, structural
from al_workflows.features.elements import element_data, element_data_version
from al_workflows.features.table import Features, in_parts
from al_workflows.features.voronoi import tessellate
from al_workflows.materials import GIVEN_DESCRIPTORS, Crystals, Materials

LABELS = (*structural.LABELS, *compositional.LABELS)
_VERSION = 1


def method_name() -> str:
    """Name this version of the descriptors, down to the element data of the installed libraries."""
    return f"ward273-v{_VERSION}-mean-imputed-{element_data_version()}"


def describe(materials: Materials) -> Features:
    """Compute the descriptors of every material on all cores. A structure that fails gets a reason."""
    if not materials.has_structures:
        given = column_to_matrix(materials.table[GIVEN_DESCRIPTORS]).copy()
        reasons = np.where(np.isfinite(given).all(axis=1), "", "a descriptor is missing or infinite")
        return Features(LABELS, given, reasons.astype(object))
    element_data()  # once, not once per thread
    return in_parts(_describe, materials, LABELS, np.full((len(materials), len(LABELS)), np.nan))


def _describe(crystals: Crystals) -> tuple[Floats, list[str]]:
    elements = element_data()
    faces = tessellate(crystals)
    sites = (crystals.numbers, crystals.offsets)
    both = [
        structural.structural_features(*sites, faces.starts, faces.who, faces.geometry, elements.properties),
        compositional.compositional_features(
            *sites, elements.properties, elements.electronegativity, elements.charges
        ),
    ]
    # Without rounding, trees would split on the 1e-16 noise between equivalent sites.
    return np.hstack(both).round(10), faces.reasons
