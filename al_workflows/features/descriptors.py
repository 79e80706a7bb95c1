"""The paper's 273 descriptors, equal to matminer's."""

import numpy as np

from al_workflows.arrays import Floats, column_to_matrix
from al_workflows.features import compositional, structural
from al_workflows.features.elements import element_data, element_data_version
from al_workflows.features.parts import Featurizer, Part
from al_workflows.features.table import Features
from al_workflows.materials import GIVEN_DESCRIPTORS, Materials

LABELS = (*structural.LABELS, *compositional.LABELS)
_VERSION = 1


def method_name() -> str:
    """Name this version of the descriptors, down to the element data of the installed libraries."""
    return f"ward273-v{_VERSION}-mean-imputed-{element_data_version()}"


def given(materials: Materials) -> Features:
    """Return the descriptors that a table holds in place of structures."""
    values = column_to_matrix(materials.table[GIVEN_DESCRIPTORS]).copy()
    reasons = np.where(np.isfinite(values).all(axis=1), "", "a descriptor is missing or infinite")
    return Features(LABELS, values, reasons.astype(object))


def _describe(part: Part) -> tuple[Floats, list[str]]:
    elements, faces = element_data(), part.faces
    sites = (part.crystals.numbers, part.crystals.offsets)
    both = [
        structural.structural_features(*sites, faces.starts, faces.who, faces.geometry, elements.properties),
        compositional.compositional_features(
            *sites, elements.properties, elements.electronegativity, elements.charges
        ),
    ]
    # Without rounding, trees would split on the 1e-16 noise between equivalent sites.
    return np.hstack(both).round(10), faces.reasons


FEATURIZER = Featurizer(LABELS, np.full(len(LABELS), np.nan), _describe)
