"""Which store a command uses."""

import logging
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from jobflow import JobflowSettings, JobStore

from al_workflows.errors import StoreError, without_credentials
from al_workflows.stores.archive import Archive
from al_workflows.stores.folder import FolderStore
from al_workflows.stores.sqlite import SQLiteStore

DEFAULT_FOLDER = "alw-workspace"
logger = logging.getLogger(__name__)


def workspace_folder(workspace: str | Path | None = None) -> Path:
    """Return the folder for the embedded store and for reports."""
    given = workspace or os.environ.get("ALW_WORKSPACE")
    return Path(given if given and not _is_settings_file(given) else DEFAULT_FOLDER).expanduser()


def embedded_store(folder: str | Path) -> JobStore:
    """Return the serverless store of a folder: a SQLite file, and blobs beside it."""
    documents = SQLiteStore(Path(folder, "store.sqlite"))
    blobs = FolderStore(Path(folder, "blobs"))
    return JobStore(documents, additional_stores={"data": blobs})


@contextmanager
def open_archive(workspace: str | Path | None = None, *, must_exist: bool = False) -> Iterator[Archive]:
    """Connect to the given workspace, else to the user's jobflow store, else to the default workspace."""
    store = configured_store(workspace)
    if store is None:
        folder = workspace_folder(workspace)
        if must_exist and not (folder / "store.sqlite").exists():
            raise NoWorkspaceError(
                f"there is no workspace in {folder}: run alw replay first, or give --workspace"
            )
        store = embedded_store(folder)
    else:
        logger.warning("Using the jobflow store %s", without_credentials(store.docs_store.name))
    archive = Archive(store)
    archive.connect()
    with closing(store):
        yield archive


class NoWorkspaceError(StoreError):
    """Nothing has been stored here yet."""


def configured_store(workspace: str | Path | None = None) -> JobStore | None:
    """Return the store of a ``jobflow.yaml``: the one given as the workspace, or else the user's own."""
    given = workspace or os.environ.get("ALW_WORKSPACE")
    if given and not _is_settings_file(given):
        return None
    named = given or os.environ.get("JOBFLOW_CONFIG_FILE")
    if named and not Path(named).expanduser().exists():
        raise StoreError(
            f"{'the store file' if given else 'JOBFLOW_CONFIG_FILE'} names {named}, which does not exist"
        )
    settings = JobflowSettings(CONFIG_FILE=str(Path(given).expanduser())) if given else JobflowSettings()
    if "JOB_STORE" in settings.model_fields_set:
        return settings.JOB_STORE
    if given:
        raise StoreError(f"{given} has no JOB_STORE")
    return None


def _is_settings_file(workspace: str | Path) -> bool:
    return Path(workspace).suffix.lower() in (".yaml", ".yml")
