"""Jobs that reach the store, and how a flow of them runs in this process."""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
from jobflow import CURRENT_JOB, Flow, Job, JobConfig, run_locally
from jobflow.core.reference import find_and_resolve_references

from al_workflows.errors import InputError, JobError, StoreError
from al_workflows.flows.side_by_side import SideBySide
from al_workflows.models.checkpoints import CHECKPOINTS
from al_workflows.models.spec import ModelSpec
from al_workflows.parallel import usable_cores
from al_workflows.stores.archive import Archive
from al_workflows.stores.checkpoints import StoredCheckpoints
from al_workflows.stores.workspace import configured_store

GPU_MARK, DFT_MARK = "[gpu]", "[dft]"  # in a job's name, which is what powerups can filter by


def archive_job(name: str, function: Callable[..., object], /, **arguments: object) -> Job:
    """Return a job whose function may call `current_archive`."""
    # Each job gets its own config, since a powerup changes it in place.
    return Job(function, function_kwargs=arguments, name=name, config=JobConfig(expose_store=True))


def fitting(name: str, models: Iterable[ModelSpec]) -> str:
    """Return the name of a job that fits these models, marked if it wants a GPU."""
    return f"{name} {GPU_MARK}" if any(model.wants_gpu for model in models) else name


@contextmanager
def checkpointing() -> Iterator[None]:
    """Let a job's long fits keep their progress in its store."""
    token = CHECKPOINTS.set(StoredCheckpoints(current_archive()))
    try:
        yield
    finally:
        CHECKPOINTS.reset(token)


def current_archive() -> Archive:
    """Return the archive of the running job's store."""
    pa.set_cpu_count(usable_cores())
    remote = sys.modules.get("jobflow_remote.jobs.run")
    return _workers_own_archive() if remote and remote.CURRENT_JOBDOC.job_doc else Archive(CURRENT_JOB.store)


@cache
def _workers_own_archive() -> Archive:
    """Connect to the worker's configured store, as jobflow-remote gives a job only a file of its inputs."""
    if (store := configured_store()) is None:
        raise StoreError(
            "under jobflow-remote, set JOBFLOW_CONFIG_FILE in the worker's pre_run to a shared store"
        )
    archive = Archive(store)
    archive.connect()
    return archive


def run_here(
    flow: Flow, archive: Archive, folder: Path | None = None, together: SideBySide | None = None
) -> Any:
    """Run a flow in this process, in ``folder`` if given, and return its output. A failed job ends it."""
    try:
        with warnings.catch_warnings():
            # jobflow's remarks on its own call to monty, and on the independent featurization jobs.
            warnings.filterwarnings("ignore", "cd is deprecated|Some jobs are not connected")
            if together:
                together.run(flow, archive.store)
            else:
                run_locally(
                    flow,
                    log=False,
                    store=archive.store,
                    root_dir=folder,
                    raise_immediately=True,
                    ensure_success=True,
                )
    except InputError, StoreError:
        raise
    except Exception as error:
        name = CURRENT_JOB.job.name if CURRENT_JOB.job else flow.name
        raise JobError(f"the job {name!r} failed: {type(error).__name__}: {error}") from error
    finally:
        CURRENT_JOB.reset()
    return find_and_resolve_references(flow.output, archive.store)
