"""Featurization: one job finds what the cache lacks, and one job per part computes it."""

import logging
from dataclasses import dataclass

import numpy as np
from jobflow import Flow, Job, Maker, Response

from al_workflows.evaluation.labels import read_targets
from al_workflows.features import descriptors
from al_workflows.flows.inputs import Key, MaterialsInput, stored
from al_workflows.flows.jobs import archive_job, current_archive
from al_workflows.materials import Materials
from al_workflows.parallel import slices
from al_workflows.stores.documents import DatasetDoc, FeatureSet, FeatureShardDoc
from al_workflows.stores.feature_cache import FeatureCache

logger = logging.getLogger(__name__)


@dataclass
class FeaturizeMaker(Maker):
    """Put a data set's features in the cache. The output is a `FeatureSet`."""

    name: str = "featurize"
    method: str | None = None
    """None for the 273 descriptors, or the name under which other features are in the cache already."""

    def make(self, data: MaterialsInput) -> Flow:
        """Featurize a file, a named release or a stored data set."""
        readers, dataset = stored(data)
        job = self.job_for(dataset)
        return Flow([*readers, job], job.output, name=self.name)

    def job_for(self, dataset: Key, target: Key | None = None) -> Job:
        """Featurize the data set with this key; with a target, only the rows that have its label."""
        return archive_job(self.name, plan_features, dataset=dataset, target=target, method=self.method)


def plan_features(dataset: str, target: str | None, method: str | None) -> Response[FeatureSet]:
    """Start a job for each part of a data set that has structures which the cache lacks."""
    if method is not None:
        return Response(FeatureSet(dataset=dataset, method=method))
    archive, method = current_archive(), descriptors.method_name()
    doc = archive.get(DatasetDoc, dataset)
    wanted = FeatureCache(archive, method).lacks(archive.blobs.get_table(doc.facts)["structure_hash"])
    if target is not None:
        wanted &= read_targets(archive.blobs.get_table(doc.columns), target).reasons == ""
    jobs = [
        archive_job(
            "featurize part",
            featurize_part,
            structures=blob,
            rows=np.packbits(wanted[part]).tobytes().hex(),
            method=method,
            done_before=int(wanted[: part.start].sum()),
            total=int(wanted.sum()),
        )
        for blob, part in zip(doc.parts, slices(doc.n_materials, doc.part_size), strict=True)
        if wanted[part].any()
    ]
    features = FeatureSet(dataset=dataset, method=method)
    return Response(features, detour=jobs) if jobs else Response(features)


def featurize_part(structures: str, rows: str, method: str, done_before: int, total: int) -> str:
    """Featurize some rows, given as a bit mask in hexadecimal, of a blob. Return the shard's key."""
    if method != descriptors.method_name():
        raise RuntimeError(
            f"this worker's libraries give the features {descriptors.method_name()}, not {method}"
        )
    logger.info("Featurizing: %s of %s new structures done", f"{done_before:,}", f"{total:,}")
    archive = current_archive()
    cache = FeatureCache(archive, method)
    positions = np.flatnonzero(np.unpackbits(np.frombuffer(bytes.fromhex(rows), np.uint8)))
    materials = Materials(archive.blobs.get_table(structures)).take(positions)
    hashes = materials.structure_hashes
    shard = archive.find(FeatureShardDoc, cache.key_of(hashes)) or cache.add(
        hashes, descriptors.describe(materials)
    )
    return shard.key
