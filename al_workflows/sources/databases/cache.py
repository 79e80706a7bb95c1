"""A named release as a Parquet file, downloaded and converted once."""

import logging
import os
from collections.abc import Callable
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from urllib.parse import urlsplit

import pooch
import pyarrow as pa
import pyarrow.parquet as pq

from al_workflows.atomic import replacing
from al_workflows.errors import InputError
from al_workflows.sources.databases import materials_project, optimade
from al_workflows.sources.databases.catalog import RELEASES, Credit, Release, is_address
from al_workflows.sources.databases.download import cache_folder, fetch
from al_workflows.sources.files import read_file
from al_workflows.sources.unpacking import format_of

FORMAT_VERSION = 1
logger = logging.getLogger(__name__)


def converted_path(name: str) -> Path:
    """Return the file that holds a release once it is converted."""
    return cache_folder() / "releases" / f"{name}.v{FORMAT_VERSION}.parquet"


def read_release(given: str, *, allow_pickle: bool = False) -> tuple[pa.Table, str, str]:
    """Return the table of a name or an OPTIMADE address, what to call it, and its note."""
    if is_address(given):
        name = f"{urlsplit(given).hostname}-{sha256(given.encode()).hexdigest()[:8]}"
        release = Release(name, Credit("", ""), given, reader="optimade")
    else:
        name, release = given.lower(), RELEASES[given.lower()]
    if release.reader == "mp-api":
        name = f"mp-{materials_project.live_version()}"
    path = converted_path(name)
    if not path.exists():
        table = _read(release, allow_pickle)
        table = table.rename_columns([release.renames.get(column, column) for column in table.column_names])
        if "material_id" not in table.column_names:  # positions must not pass for another release's ids
            table = table.append_column(
                "material_id", pa.array([f"{name}-{row}" for row in range(len(table))])
            )
        if release.recipe:
            table = table.append_column("recipe", pa.repeat(release.recipe, len(table)))
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch:
            pq.write_table(table, scratch, compression="zstd")
    if release.reader != "optimade":
        return read_file(path), name, release.note
    day = datetime.fromtimestamp(path.stat().st_mtime, UTC).date()
    logger.warning("Using what the server held on %s. To read it anew, delete %s", day, path)
    return read_file(path), f"{name}-{day}", ""


def _read(release: Release, allow_pickle: bool) -> pa.Table:
    readers: dict[str, Callable[[], pa.Table]] = {
        "file": lambda: _read_download(release, allow_pickle),
        "mp-snapshot": lambda: materials_project.read_snapshot(release.url),
        "mp-api": materials_project.read_live,
        "optimade": lambda: optimade.read_structures(release.url),
    }
    return readers[release.reader]()


def _read_download(release: Release, allow_pickle: bool) -> pa.Table:
    """Convert a copy that is on disk and sound, or else a download. Converting it is what verifies it."""
    own, tables = cache_folder() / "downloads" / release.file, []
    if format_of(own) == ".pkl" and not allow_pickle:
        raise InputError(
            f"{release.file} is a pickle, and opening one runs whatever code it holds. "
            "If you trust it, run alw convert on this release once, with --allow-pickle"
        )

    def convert(path: Path) -> None:
        if release.checksum and pooch.file_hash(str(path)) != release.checksum:
            raise ValueError(f"{path} does not have the published checksum")
        logger.info("Converting %s", release.file)
        table = read_file(path, allow_pickle=allow_pickle)
        if not len(table) or (release.rows and len(table) not in release.rows):
            raise ValueError(f"{path} has {len(table):,} records, and the release has {release.size}")
        tables.append(table)

    of_jarvis_tools = Path(
        os.environ.get("ATOMGPTLAB_CACHE", "~/.cache/atomgptlab"), "jarvis_data", release.file
    )
    for path in filter(Path.exists, (own, of_jarvis_tools.expanduser())):
        try:
            convert(path)
        except ValueError as error:
            logger.warning("Not using a copy on disk: %s", error)
        else:
            return tables[0]
    fetch(release.url, own, convert)
    return tables[0]
