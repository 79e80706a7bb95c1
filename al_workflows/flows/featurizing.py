"""Featurization: one job finds what the cache lacks, and one job per shard computes it."""

import logging
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from jobflow import Flow, Job, Maker, Response

from al_workflows.arrays import Mask
from al_workflows.errors import InputError
from al_workflows.evaluation.labels import read_targets
from al_workflows.features.kinds import KINDS, compute_features
from al_workflows.flows.inputs import Key, MaterialsInput, stored
from al_workflows.flows.jobs import archive_job, current_archive
from al_workflows.materials import Materials
from al_workflows.models.inputs import extra_kinds
from al_workflows.models.spec import ModelSpec
from al_workflows.parallel import slices
from al_workflows.stores.documents import DatasetDoc, FeatureSet, FeatureShardDoc
from al_workflows.stores.feature_cache import FeatureCache

STRUCTURES_PER_JOB = 25_000
logger = logging.getLogger(__name__)


@dataclass
class FeaturizeMaker(Maker):
    """Put a data set's features in the cache. The output is a `FeatureSet`."""

    name: str = "featurize"
    method: str | None = None
    """None for the 273 descriptors, or the name under which other features are in the cache already."""

    def make(self, data: MaterialsInput, models: Iterable[ModelSpec] = ()) -> Flow:
        """Featurize a file, a named release or a stored data set, adding whatever else ``models`` read."""
        readers, dataset = stored(data)
        job = self.job_for(dataset, models=models)
        return Flow([*readers, job], job.output, name=self.name)

    def job_for(
        self,
        dataset: Key,
        target: Key | None = None,
        *,
        models: Iterable[ModelSpec] = (),
        after: Key | None = None,
    ) -> Job:
        """Featurize the data set with this key; with a target, only the rows that have its label.

        Waiting for another such job's output, ``after``, keeps the two from computing the same structures.
        """
        return archive_job(
            self.name,
            plan_features,
            dataset=dataset,
            target=target,
            method=self.method,
            extras=extra_kinds(models),
            after=after,
        )


def plan_features(
    dataset: str, target: str | None, method: str | None, extras: list[str], after: object
) -> Response[FeatureSet]:
    """Start jobs for the structures of a data set that the cache lacks."""
    archive = current_archive()
    doc = archive.get(DatasetDoc, dataset)
    if "graphs" in extras and not doc.has_structures:
        raise InputError(f"alignn needs structures, and {doc.name} has only features")
    hashes = archive.blobs.get_table(doc.facts)["structure_hash"]
    labelled = (
        True if target is None else read_targets(archive.blobs.get_table(doc.columns), target).reasons == ""
    )
    methods = {
        kind: KINDS[kind].method_name()
        for kind in ["descriptors"] * (method is None) + extras * doc.has_structures
    }
    # Bit k of a row tells whether it lacks the k-th kind. All that a structure lacks is computed in one pass.
    lacking = np.zeros(len(hashes), int)
    for bit, name in enumerate(methods.values()):
        lacking[FeatureCache(archive, name).lacks(hashes) & labelled] |= 1 << bit
    jobs = []
    for bits in np.unique(lacking[lacking > 0]):
        needed = {kind: name for bit, (kind, name) in enumerate(methods.items()) if bits >> bit & 1}
        wanted = lacking == bits
        jobs += [
            archive_job(
                f"compute {' and '.join(needed)}",
                featurize_parts,
                methods=needed,
                parts=parts,
                done=done,
                total=int(wanted.sum()),
            )
            for done, parts in _shards(doc, wanted)
        ]
    features = FeatureSet(dataset=dataset, method=method or KINDS["descriptors"].method_name())
    return Response(features, detour=jobs) if jobs else Response(features)


def _shards(dataset: DatasetDoc, wanted: Mask) -> Iterator[tuple[int, list[list[str]]]]:
    """Group a data set's parts into jobs. Yield how many structures come before each, and its parts."""
    parts: list[list[str]] = []
    before = count = 0
    for blob, rows in zip(dataset.parts, slices(dataset.n_materials, dataset.part_size), strict=True):
        if wanted[rows].any():
            parts.append([blob, b64encode(zlib.compress(np.packbits(wanted[rows]).data)).decode()])
            count += int(wanted[rows].sum())
        if parts and (count - before >= STRUCTURES_PER_JOB or rows.stop == dataset.n_materials):
            yield before, parts
            before, parts = count, []


def featurize_parts(methods: dict[str, str], parts: list[list[str]], done: int, total: int) -> None:
    """Featurize some blobs' rows, each given as a packed bit mask, and store them blob by blob."""
    for kind, method in methods.items():
        if method != (own := KINDS[kind].method_name()):
            raise RuntimeError(f"this worker's libraries give the features {own}, not {method}")
    archive = current_archive()
    caches = {kind: FeatureCache(archive, method) for kind, method in methods.items()}
    names = " and ".join(methods)
    for structures, rows in parts:
        logger.info("Computing %s: %s of %s new structures done", names, f"{done:,}", f"{total:,}")
        positions = np.flatnonzero(np.unpackbits(np.frombuffer(zlib.decompress(b64decode(rows)), np.uint8)))
        materials = Materials(archive.blobs.get_table(structures)).take(positions)
        hashes = materials.structure_hashes
        kinds = [kind for kind in caches if not archive.find(FeatureShardDoc, caches[kind].key_of(hashes))]
        if kinds:
            for kind, features in zip(kinds, compute_features(materials, *kinds), strict=True):
                caches[kind].add(hashes, features)
        done += len(materials)
