"""Jobs that reach the store, and how a flow of them runs in this process."""

import warnings
from collections.abc import Callable
from typing import Any

from jobflow import CURRENT_JOB, Flow, Job, JobConfig, run_locally
from jobflow.core.reference import find_and_resolve_references

from al_workflows.errors import InputError, JobError, StoreError
from al_workflows.stores.archive import Archive


def archive_job(name: str, function: Callable[..., object], /, **arguments: object) -> Job:
    """Return a job whose function may call `current_archive`."""
    # Each job gets its own config, since a powerup changes it in place.
    return Job(function, function_kwargs=arguments, name=name, config=JobConfig(expose_store=True))


def current_archive() -> Archive:
    """Return the archive of the running job's store."""
    return Archive(CURRENT_JOB.store)


def run_here(flow: Flow, archive: Archive) -> Any:
    """Run a flow in this process and return its output. The first job that fails ends it."""
    try:
        with warnings.catch_warnings():
            # jobflow's remarks on its own call to monty, and on the independent featurization jobs.
            warnings.filterwarnings("ignore", "cd is deprecated|Some jobs are not connected")
            run_locally(flow, log=False, store=archive.store, raise_immediately=True, ensure_success=True)
    except (InputError, StoreError):
        raise
    except Exception as error:
        name = CURRENT_JOB.job.name if CURRENT_JOB.job else flow.name
        raise JobError(f"the job {name!r} failed: {type(error).__name__}: {error}") from error
    finally:
        CURRENT_JOB.reset()
    return find_and_resolve_references(flow.output, archive.store)
