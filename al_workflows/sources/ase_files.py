"""The records of extended XYZ files, trajectories and ASE databases."""

import io
import re
import sqlite3
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from al_workflows.errors import InputError
from al_workflows.materials import MAX_SITES, READ_ERROR
from al_workflows.sources.records import ID_NAMES, Record
from al_workflows.sources.unpacking import open_text

_ID = re.compile(rf'(?:^|\s)({"|".join(ID_NAMES)})=(?:"([^"\\]*)"|([^\s"]+))(?=\s|$)', re.IGNORECASE)


def xyz_records(path: Path) -> Iterator[Record]:
    """Yield each frame with the values of its comment line. A broken frame spoils no other."""
    from ase.io.extxyz import read_extxyz

    with open_text(path) as file:
        for count in filter(str.strip, file):
            if not count.strip().isdigit():
                raise InputError(
                    f"{path} has {count.strip()[:40]!r} where a frame's number of atoms should be"
                )
            comment, lines = next(file, ""), islice(file, int(count))
            # ASE would turn an id such as 007 into a number.
            ids = {match[1]: match[2] or match[3] for match in _ID.finditer(comment)}
            try:
                if int(count) > MAX_SITES:
                    deque(lines, maxlen=0)
                    raise ValueError(f"it has more than {MAX_SITES:,} sites")
                frame = next(read_extxyz(io.StringIO(count + comment + "".join(lines)), 0))
            except (OSError, ValueError, KeyError, IndexError) as error:
                yield ids | {READ_ERROR: f"its structure cannot be read ({error})"}
            else:
                yield atoms_record(frame, frame.info) | ids


def database_records(path: Path) -> Iterator[Record]:
    """Yield each row of an ASE database with its key-value pairs, or each frame of a trajectory."""
    from ase.db import connect
    from ase.io import iread
    from ase.io.formats import UnknownFileTypeError

    try:
        if path.suffix.lower() == ".traj":
            yield from (
                atoms_record(frame, frame.info) for frame in iread(path, do_not_split_by_at_sign=True)
            )
        else:
            for row in connect(path, type="db", use_lock_file=False).select():
                yield atoms_record(row.toatoms(), {"id": row.id, **row.key_value_pairs})
    except (sqlite3.Error, OSError, UnknownFileTypeError) as error:
        raise InputError(f"{path} cannot be read by ASE: {error}") from error


def atoms_record(atoms: Any, values: dict[str, Any]) -> dict[str, Any]:
    """Return a record of ASE atoms, some values, and the calculator's results."""
    values = getattr(atoms.calc, "results", {}) | values
    return {
        name: value.item() if isinstance(value, np.generic) else value for name, value in values.items()
    } | {"structure": atoms}
