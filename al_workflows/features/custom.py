"""Any matminer featurizer in place of the built-in descriptors."""

from typing import TYPE_CHECKING

import numpy as np

from al_workflows.errors import InputError
from al_workflows.features.table import Features
from al_workflows.materials import Materials

if TYPE_CHECKING:
    from matminer.featurizers.base import BaseFeaturizer


def describe_with(featurizer: "BaseFeaturizer", materials: Materials) -> Features:
    """Run a structure or composition featurizer on every material. A failure becomes that row's reason."""
    labels = tuple(featurizer.feature_labels())
    values = np.full((len(materials), len(labels)), np.nan)
    reasons = materials.defects()
    rows = np.flatnonzero(reasons == "")
    first_step = getattr(featurizer, "featurizers", [featurizer])[0]
    wants_composition = any(".featurizers.composition" in c.__module__ for c in type(first_step).__mro__)
    for row, structure in zip(rows, materials.take(rows).structures(), strict=True):
        try:
            result = featurizer.featurize(structure.composition if wants_composition else structure)
            values[row] = np.asarray_chkfinite(result, dtype=float)
        except Exception as error:  # a featurizer may raise anything, and the other rows must go on
            reasons[row] = f"{type(featurizer).__name__} failed: {error}"
    if len(rows) and (reasons != "").all():
        raise InputError(f"no structure could be featurized. The first said: {reasons[rows[0]]}")
    return Features(labels, values, reasons)
