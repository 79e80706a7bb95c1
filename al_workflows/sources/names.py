"""The ways in which one material's id may be spelt."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from al_workflows.arrays import Ints, Mask
from al_workflows.errors import InputError, first_few

STRUCTURE_FORMATS = (".cif", ".vasp", ".poscar", ".xyz", ".extxyz")
_EXTENSION = re.compile(
    rf"({'|'.join(map(re.escape, STRUCTURE_FORMATS))})?(\.gz|\.bz2|\.xz)?$", re.IGNORECASE
)
_LAST_NUMERIC_MP_ID = 3_347_529


def without_extension(name: str) -> str:
    """Remove a structure file's extensions."""
    return _EXTENSION.sub("", name, count=1) if "." in name else name


def mp_id(given: str) -> str:
    """Spell a Materials Project id or task id as its site does: ``mp-aaaaaaft`` is ``mp-149``."""
    match = re.fullmatch(r"(mp-|mvc-)?([a-z]{1,8})", given)
    if not match:
        return given
    prefix, number = match[1] or "mp-", 0
    for letter in match[2]:
        number = 26 * number + ord(letter) - ord("a")
    return f"{prefix}{number}" if number <= _LAST_NUMERIC_MP_ID else prefix + match[2].rjust(8, "a")


def former_ids(columns: pa.Table) -> list[str | None] | None:
    """Return each row's ``task_ids``, among which are the ids that it had in earlier releases."""
    return columns["task_ids"].to_pylist() if "task_ids" in columns.column_names else None


def trace(old_ids: Sequence[str], ids: ArrayLike, former: Sequence[str | None] | None = None) -> Ints:
    """Return the position in ``ids`` of each old id, or -1.

    An exact match comes first, then another spelling if only one id has it, then a former id.
    """
    new = pd.Index(ids, dtype=object)
    positions: Ints = new.get_indexer(pd.Index(old_ids, dtype=object))
    if lost := np.flatnonzero(positions < 0).tolist():
        loose = new.map(loosely)
        unique = np.flatnonzero(~loose.duplicated(keep=False))
        wanted = {loosely(old_ids[row]) for row in lost}
        known = {
            name: position
            for position, tasks in enumerate(former or ())
            for name in map(mp_id, (tasks or "").split())
            if name in wanted
        } | dict(zip(loose[unique], unique.tolist(), strict=True))
        positions[lost] = [known.get(loosely(old_ids[row]), -1) for row in lost]
    return positions


def match_old_ids(
    old_ids: Sequence[str], ids: ArrayLike, former: Sequence[str | None] | None = None
) -> tuple[Mask, list[str]]:
    """Return which of ``ids`` are old, and the old ids that are gone."""
    positions = trace(old_ids, ids, former)
    new = np.asarray(ids, dtype=object)
    if not (positions >= 0).any():
        raise InputError(
            f"none of the old ids ({first_few(old_ids, 3) or 'there are none'}) is in the new release, "
            f"whose ids look like {first_few(new, 3)}"
        )
    is_old = np.zeros(len(new), bool)
    is_old[positions[positions >= 0]] = True
    return is_old, [old_ids[row] for row in np.flatnonzero(positions < 0).tolist()]


def loosely(name: str) -> str:
    """Return what all the spellings of an id have in common."""
    name = without_extension(name).casefold()
    return mp_id(name) if name.startswith(("mp-", "mvc-")) else name
