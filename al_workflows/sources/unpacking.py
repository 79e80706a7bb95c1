"""Opening a user's file, packed or not, within a limit."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from lzma import LZMAError
from pathlib import Path
from typing import IO

from monty.io import zopen

from al_workflows.errors import InputError

MAX_UNPACKED_BYTES = 20 * 10**9
MAX_PACKING_RATIO = 100  # real tables reach 20
ANY_RATIO_BELOW_BYTES = 200 * 10**6
PACKED = (".gz", ".bz2", ".xz", ".zip")


def plain_name(path: Path) -> str:
    """Return a file's name without the extension of its packing."""
    return path.stem if path.suffix.lower() in PACKED else path.name


def format_of(path: Path) -> str:
    """Return the extension, in lower case, of what a file holds."""
    return Path(plain_name(path)).suffix.lower()


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Open a file, or the one file in a zip archive. A fault while it is read becomes an `InputError`."""
    try:
        if path.suffix.lower() != ".zip":
            with zopen(path, mode="rb") as file:
                yield file
            return
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if name[-1:] != "/" and "__MACOSX" not in name]
            if len(names) != 1:
                raise InputError(f"{path} holds {len(names)} files, not one: unpack it first")
            with archive.open(names[0]) as member:
                yield member
    except (OSError, EOFError, zlib.error, LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read: {error}") from error


def check_unpacks(path: Path) -> None:
    """Refuse a packed file that is damaged or too large, before anything holds it in memory."""
    if path.suffix.lower() not in PACKED:
        return
    with open_bytes(path) as file:
        limit = min(MAX_UNPACKED_BYTES, max(ANY_RATIO_BELOW_BYTES, MAX_PACKING_RATIO * path.stat().st_size))
        while file.read(2**20):
            if file.tell() > limit:
                raise InputError(
                    f"{path} unpacks to more than {limit / 1e6:,.0f} MB. The limit is {MAX_PACKING_RATIO} "
                    f"times the packed size, and {MAX_UNPACKED_BYTES / 1e9:.0f} GB"
                )


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """Open a file of UTF-8 text."""
    check_unpacks(path)
    try:
        with open_bytes(path) as file, TextIOWrapper(file, encoding="utf-8-sig") as text:
            yield text
    except UnicodeError as error:
        raise InputError(f"{path} cannot be read as UTF-8 text: {error}") from error
