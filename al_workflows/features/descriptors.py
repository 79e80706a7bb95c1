"""The paper's 273 descriptors, equal to matminer's."""

from hashlib import sha256

import numpy as np

from al_workflows.features import compositional, structural
from al_workflows.features.elements import element_data
from al_workflows.features.table import Features
from al_workflows.features.voronoi import FAILURES, tessellate
from al_workflows.materials import Materials
from al_workflows.parallel import slices, thread_map

LABELS = (*structural.LABELS, *compositional.LABELS)
_VERSION = 1
_STRUCTURES_PER_TASK = 128


def method_name() -> str:
    """Name this version of the descriptors, down to the element data of the installed libraries."""
    tables = sha256(b"".join(table.tobytes() for table in element_data()))
    return f"ward273-v{_VERSION}-mean-imputed-{tables.hexdigest()[:8]}"


def describe(materials: Materials) -> Features:
    """Compute the descriptors of every material on all cores. A structure that fails gets a reason."""
    elements = element_data()
    values = np.full((len(materials), len(LABELS)), np.nan)
    reasons = materials.defects()
    rows = np.flatnonzero(reasons == "")
    well_formed = materials.take(rows).crystals()

    def describe_some(part: slice) -> None:
        crystals = well_formed.part(part)
        faces = tessellate(crystals)
        sites = crystals.numbers, crystals.offsets
        both = np.hstack(
            [
                structural.structural_features(
                    *sites, faces.starts, faces.who, faces.geometry, elements.properties
                ),
                compositional.compositional_features(
                    *sites, elements.properties, elements.electronegativity, elements.charges
                ),
            ]
        )
        for failed in np.flatnonzero(faces.status):
            both[failed] = np.nan
            reasons[rows[part][failed]] = FAILURES[faces.status[failed]]
        # Without rounding, trees would split on the 1e-16 noise between equivalent sites.
        values[rows[part]] = both.round(10)

    thread_map(describe_some, slices(len(rows), _STRUCTURES_PER_TASK))
    return Features(LABELS, values, reasons)
