"""The job that joins features to labels and sets the test materials apart."""

import logging
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
from jobflow import Job, OutputReference

from al_workflows.arrays import Ints, matrix_to_column
from al_workflows.errors import InputError
from al_workflows.evaluation.labels import read_labels, read_targets
from al_workflows.evaluation.splits import Split
from al_workflows.flows.inputs import Key
from al_workflows.flows.jobs import archive_job, current_archive
from al_workflows.materials import dropped_table
from al_workflows.models.copies import find_originals
from al_workflows.selection.screening import NEAR_EMPTY_VOLUME
from al_workflows.sources.names import former_ids, match_old_ids
from al_workflows.stores.archive import make_key
from al_workflows.stores.datasets import get_listing
from al_workflows.stores.documents import DatasetDoc, FeatureSet, IdsDoc, ReasonCount, SplitDoc
from al_workflows.stores.feature_cache import FeatureCache

MIN_TO_FIT = 5
MIN_TO_HOLD_OUT = 100
MIN_TO_TEST = 5
logger = logging.getLogger(__name__)


def split_job(
    features: OutputReference,
    target: Key,
    split: Split,
    *,
    old_ids: Key | None = None,
    seed: int = 0,
    minimum: int = MIN_TO_FIT,
) -> Job:
    """Return the job that makes a `SplitDoc` from a featurization job's output."""
    minimum = MIN_TO_HOLD_OUT if split.test_fraction else minimum
    return archive_job(
        "split",
        split_dataset,
        features=features,
        target=target,
        split=split,
        old_ids=old_ids,
        seed=seed,
        minimum=minimum,
    )


def split_dataset(
    features: FeatureSet, target: str, split: Split, old_ids: str | None, seed: int, minimum: int
) -> SplitDoc:
    """Divide a data set's usable materials into the pool, the ID test set and the OOD test set."""
    archive = current_archive()
    key = make_key("split 3", features.dataset, features.method, target, split, old_ids, seed, minimum)
    if found := archive.find(SplitDoc, key):
        return found

    logger.info("Joining features to labels")
    dataset = archive.get(DatasetDoc, features.dataset)
    columns, facts = get_listing(archive, dataset.key)
    ids = columns["material_id"].to_numpy()
    compositions = facts["composition"].to_numpy()
    names, labels, reasons = read_targets(columns, target)
    labelled = np.flatnonzero(reasons == "")
    _require(len(labelled), minimum, f"materials of {dataset.name} have a usable {target} label")

    cache = FeatureCache(archive, features.method)
    described = cache.read(facts["structure_hash"].take(labelled), dtype=np.float32)
    reasons[labelled] = described.reasons
    is_old, gone = np.ones(len(ids), bool), list[str]()
    if old_ids is not None:
        old = archive.blobs.get_table(archive.get(IdsDoc, old_ids).ids)["material_id"].to_pylist()
        is_old, gone = match_old_ids(old, ids, former_ids(columns))
    e_form = read_labels(columns, "e_form") if "e_form" in columns.column_names else np.zeros(len(ids))
    original_ids = ids.copy()
    if split.test_fraction and (usable := described.reasons == "").any():
        original_ids[labelled[usable]] = ids[labelled[usable]][find_originals(described.values[usable])]
    drawn_by = original_ids if split.grouping == "copies" else ids
    pool, id_test, ood_test, reasons = split.apply(
        ids=drawn_by, compositions=compositions, is_old=is_old, e_form=e_form, reasons=reasons, seed=seed
    )
    _require(len(pool) + len(id_test), minimum, f"labelled {'old ' * bool(old_ids)}materials are usable")
    if split.test_fraction:
        _require(len(id_test), MIN_TO_TEST, f"materials fall in the test set of the {split.grouping} split")

    def store(rows: Ints, **more: object) -> str:
        matrix = matrix_to_column(described.values[np.searchsorted(labelled, rows)])
        targets = matrix_to_column(labels.reshape(len(ids), -1)[rows])
        own = {"material_id": columns["material_id"].take(rows), "labels": targets, "features": matrix}
        if dataset.has_structures:
            own["structure_hash"] = facts["structure_hash"].take(rows)
        return archive.blobs.put_table(pa.table(own | more))

    near_empty = facts["volume_per_site"].to_numpy()[ood_test] > NEAR_EMPTY_VOLUME
    groups = np.unique(split.groups(drawn_by[id_test], compositions[id_test]), return_inverse=True)[1]
    dropped = dropped_table([*ids, *gone], [*reasons, *["it is not in the new release"] * len(gone)])
    counts = Counter(dropped["reason"].to_pylist()).most_common()
    doc = SplitDoc(
        key=key,
        dataset=dataset.key,
        targets=names,
        feature_labels=list(described.labels),
        feature_shards=cache.shards_of(facts["structure_hash"].take(labelled)),
        pool=store(pool, is_old=is_old[pool]),
        id_test=store(id_test, group=groups),
        ood_test=store(ood_test, near_empty=near_empty),
        dropped=archive.blobs.put_table(dropped),
        n_pool=len(pool),
        n_id_test=len(id_test),
        n_id_copies=pd.Index(original_ids[id_test]).isin(original_ids[pool]).sum(),
        n_ood_test=len(ood_test),
        n_ood_near_empty=int(near_empty.sum()),
        n_imputed=int(facts["imputed"].to_numpy()[reasons == ""].sum()),
        dropped_counts=[ReasonCount(reason=reason, count=count) for reason, count in counts],
    )
    return archive.put(doc)


def _require(count: int, minimum: int, what: str) -> None:
    if count < minimum:
        purpose = " to hold some out as a test set" if minimum == MIN_TO_HOLD_OUT else ""
        raise InputError(
            f"too few labelled rows: only {count} {what}, and at least {minimum} are needed{purpose}"
        )
