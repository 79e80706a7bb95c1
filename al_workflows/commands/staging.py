"""Putting a command's inputs in the store, where its jobs can reach them."""

from hashlib import sha256
from typing import TYPE_CHECKING

from al_workflows.features.custom import describe_with
from al_workflows.flows.featurizing import FeaturizeMaker
from al_workflows.sources.loading import Source
from al_workflows.stores.archive import Archive
from al_workflows.stores.datasets import put_materials
from al_workflows.stores.documents import DatasetDoc
from al_workflows.stores.feature_cache import FeatureCache

if TYPE_CHECKING:
    from matminer.featurizers.base import BaseFeaturizer


def stage(
    archive: Archive, *sources: Source, featurizer: "BaseFeaturizer | None" = None
) -> tuple[list[DatasetDoc], FeaturizeMaker]:
    """Store each source, and return the Maker of their features.

    A matminer featurizer cannot travel without a pickle, so it runs here. Its features are named by their
    values, so a changed featurizer never meets old results.
    """
    datasets = [put_materials(archive, *source) for source in sources]
    if featurizer is None:
        return datasets, FeaturizeMaker()
    ordered = [source.materials.take(source.materials.ids.argsort()) for source in sources]
    tables = [describe_with(featurizer, materials) for materials in ordered]
    digest = sha256(repr(tables[0].labels).encode())
    for dataset, table in zip(datasets, tables, strict=True):
        digest.update(dataset.facts.encode() + table.values.tobytes())
    cache = FeatureCache(archive, f"{type(featurizer).__name__}-{digest.hexdigest()[:16]}")
    for materials, table in zip(ordered, tables, strict=True):
        cache.add(materials.structure_hashes, table)
    return datasets, FeaturizeMaker(method=cache.method)
