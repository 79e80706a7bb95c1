"""A split's parts as what models read."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from al_workflows.arrays import Floats, Mask, column_to_matrix
from al_workflows.errors import InputError
from al_workflows.features.kinds import KINDS
from al_workflows.models.inputs import Inputs, Rows, extra_kinds
from al_workflows.models.spec import ModelSpec
from al_workflows.selection.ranking import Pool
from al_workflows.stores.archive import Archive
from al_workflows.stores.feature_cache import FeatureCache


def read_pool(
    archive: Archive, part: pa.Table, models: Iterable[ModelSpec], column: int | None = None
) -> Pool:
    """Return the features and labels of one part of a split: of all its targets, or of one."""
    labels = column_to_matrix(part["labels"])
    if column is not None or labels.shape[1] == 1:
        labels = labels[:, column or 0]
    return Pool(with_extras(archive, column_to_matrix(part["features"]), part, models), labels)


def with_extras(
    archive: Archive,
    descriptors: Floats,
    rows: pa.Table,
    models: Iterable[ModelSpec],
    *,
    ignoring: Mask | None = None,
) -> Rows:
    """Add what else the models read, if the rows have a ``structure_hash`` beside their ``material_id``."""
    kinds = extra_kinds(models)
    if not (kinds and len(rows) and "structure_hash" in rows.column_names):
        return descriptors
    found = {
        kind: FeatureCache(archive, KINDS[kind].method_name()).read(rows["structure_hash"]) for kind in kinds
    }
    used = True if ignoring is None else ~ignoring
    if "graphs" in found and len(failed := np.flatnonzero(used & (found["graphs"].reasons != ""))):
        name = rows["material_id"][failed[0]]
        reason = found["graphs"].reasons[failed[0]]
        raise InputError(f"alignn cannot read {name}, as {reason}: remove it from the data")
    return Inputs(descriptors, {kind: features.values for kind, features in found.items()})
