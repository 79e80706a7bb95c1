"""The ids of an old release, and where they stand in a new one."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
from monty.io import zopen
from numpy.typing import ArrayLike

from al_workflows.arrays import Mask
from al_workflows.errors import InputError, first_few
from al_workflows.sources.export import FORMULA_START
from al_workflows.sources.loading import read_id_column, read_parquet
from al_workflows.sources.releases import locate

Ids: TypeAlias = str | Path | pd.DataFrame | Iterable[str]

_HEADERS = ("materialid", "id", "ids", "jid", "mpid", "entryid")
_SEPARATORS = ";\t|, "  # in the order of preference; decimal commas may outnumber the real one
_HEADER_WITHIN_LINES = 30


def load_ids(source: Ids) -> list[str]:
    """Return the distinct ids in a Parquet or text table, a named release, a data frame or a list."""
    if isinstance(source, pd.DataFrame):
        ids = source.get("material_id", source.index)
    elif not isinstance(source, str | Path):
        ids = source
    elif (path := locate(source)).is_file() and path.suffix.lower() not in (".parquet", ".pq"):
        ids = _read_text(path)
    else:
        ids = read_id_column(read_parquet(path), str(source)).drop_null().to_pylist()
    return sorted({str(found).strip() for found in ids} - {""})


def match_old_ids(old_ids: Sequence[str], ids: ArrayLike) -> tuple[Mask, list[str]]:
    """Return which of ``ids`` are old, and the old ids that are gone. Case matters only where it must."""
    new, old = pd.Index(ids, dtype=object), pd.Index(old_ids, dtype=object)
    inexact = old[~old.isin(new)]
    folded_new, folded_old = new.str.casefold(), inexact.str.casefold()
    is_old: Mask = new.isin(old) | (folded_new.isin(folded_old) & ~folded_new.duplicated(keep=False))
    if not np.any(is_old):
        raise InputError(
            f"none of the old ids ({first_few(old, 3) or 'there are none'}) is in the new release, "
            f"whose ids look like {first_few(new, 3)}"
        )
    return is_old, inexact[~folded_old.isin(folded_new[is_old])].tolist()


def _read_text(path: Path) -> list[str]:
    """Read the id column of a delimited file or, if no header names one, its first column."""
    try:
        with zopen(path, mode="rt", encoding="utf-8-sig") as file:
            lines = [line for line in str(file.read()).splitlines() if line.strip() and line[0] != "#"]
    except (UnicodeError, OSError, EOFError) as error:
        raise InputError(f"{path} cannot be read as UTF-8 text: {error}") from error

    for number, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            names = [re.sub(r"[\W_]", "", cell).lower() for cell in cells]
            header = next((name for name in _HEADERS if name in names), None)
            # A title may hold the word "ids", so spaces separate only a header that is spelt in full.
            if header and separator in line.strip() and (separator != " " or header == _HEADERS[0]):
                return _column(lines[number + 1 :], separator, names.index(header))
        if re.sub(r"[\W_]", "", line).lower() in _HEADERS:
            return _column(lines[number + 1 :], ",", 0)
    separator = next((mark for mark in _SEPARATORS if lines and mark in lines[-1].strip()), ",")
    return _column(lines, separator, 0)


def _column(lines: list[str], separator: str, position: int) -> list[str]:
    cells = (
        row[position]
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)
        if row[position:]
    )
    return [re.sub(f"^'(?={FORMULA_START})", "", cell) for cell in cells]
