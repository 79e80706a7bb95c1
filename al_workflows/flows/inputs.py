"""Inputs of a flow: stored already, or read from a file by a job."""

from collections.abc import Callable
from pathlib import Path

from jobflow import Job, OutputReference

from al_workflows.flows.jobs import archive_job, current_archive
from al_workflows.sources.databases.catalog import is_named
from al_workflows.sources.loading import load, load_ids
from al_workflows.stores.datasets import put_ids, put_materials
from al_workflows.stores.documents import DatasetDoc, IdsDoc

Key = str | OutputReference
MaterialsInput = DatasetDoc | str | Path
IdsInput = IdsDoc | str | Path


def read_materials(path: str, target: str | None = None) -> DatasetDoc:
    """Put a file or release of materials in the store."""
    return put_materials(current_archive(), *load(path, target=target))


def read_ids(path: str) -> IdsDoc:
    """Put a file or release of ids in the store."""
    return put_ids(current_archive(), load_ids(path))


def stored(
    given: MaterialsInput | IdsInput, reader: Callable[..., object] = read_materials, **options: object
) -> tuple[list[Job], Key]:
    """Return the jobs, if any, that put an input in the store, and the key that it will have."""
    if isinstance(given, DatasetDoc | IdsDoc):
        return [], given.key
    path = str(given if is_named(given) else Path(given).expanduser().absolute())
    job = archive_job(f"read {Path(path).name}", reader, path=path, **options)
    return [job], job.output.key
