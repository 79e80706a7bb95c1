"""Tables of text as people save them: any separator, with or without a title and a header."""

import csv
import io
import re
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import IO

import pandas as pd

from al_workflows.errors import InputError, RowError
from al_workflows.evaluation.labels import MISSING, folded
from al_workflows.sources.names import loosely
from al_workflows.sources.records import ID_NAMES, STRUCTURE_NAMES, as_numbers, standard_names
from al_workflows.sources.unpacking import open_text

# A spreadsheet would run a cell that starts like this.
FORMULA_START = r"[=+\-@\t\r]"
UNNAMED_LABEL = "label"

_SEPARATORS = "\t;|, "  # in the order of preference; decimal commas may outnumber the real one
_HEAD_CHARACTERS, _HEAD_ROWS = 100_000, 40
_KNOWN_HEADERS = {*map(folded, (*ID_NAMES, *STRUCTURE_NAMES))}
_NUMBER = re.compile(r"[+\-\u2212]?(\d+[.,]?\d*|[.,]\d+|inf(inity)?)(e[+-]?\d+)?", re.IGNORECASE)


def read_delimited(path: Path) -> pd.DataFrame:
    """Read a table. With no header, its columns are ``material_id`` and ``label`` (or ``label_1`` and on)."""
    with open_text(path) as file:
        separator, first, names, columns = _layout(file, path)
        try:
            frame = pd.read_csv(
                file,
                sep=separator,
                names=columns,
                skiprows=first,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
                dtype=dict.fromkeys(("material_id", "formula"), str),
                float_precision="round_trip",
                low_memory=False,
            )
        except pd.errors.ParserError as error:
            raise InputError(f"{path} is not a table: {str(error).split('C error: ')[-1].strip()}") from error
    frame = frame.dropna(how="all")
    if "material_id" in frame:
        frame = frame[~frame["material_id"].str.startswith("#", na=False)]
        frame = frame.assign(
            material_id=frame["material_id"].str.replace(f"^'(?={FORMULA_START})", "", regex=True)
        )
    spare = frame.columns[len(names) or 1 :]
    if names and len(wide := frame[frame[spare].notna().any(axis=1)]):
        raise RowError(
            f"{path} has rows with more cells than its header ({', '.join(names)}): check its separator",
            str(wide.iloc[0].get("material_id")),
        )
    frame = frame.drop(
        columns=[name for name in spare if frame[name].isna().all()] + ["_index"], errors="ignore"
    )
    if not names and frame.shape[1] == 2:
        frame = frame.set_axis(["material_id", UNNAMED_LABEL], axis=1)
    text = frame.select_dtypes(object).columns.difference(["material_id", "formula", "structure"])
    return frame.assign(**{name: _as_numbers(frame[name], separator) for name in text}).reset_index(drop=True)


def lines_of(path: Path, material_id: str) -> list[int]:
    """Return the numbers of the lines on which the rows with this id end."""
    with open_text(path) as file:
        separator, first, _, columns = _layout(file, path)
        if "material_id" not in columns:
            return []
        place = columns.index("material_id")
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        return [
            reader.line_num
            for row in islice(reader, first, None)
            if any(row) and loosely("".join(row[place : place + 1]).strip()) == loosely(material_id)
        ]


def _layout(file: IO[str], path: Path) -> tuple[str, int, list[str], list[str]]:
    """Return the separator, the number of the first row of data, the header, and the columns' names."""
    separator, rows = _separator(file.read(_HEAD_CHARACTERS))
    if not any(rows):
        raise InputError(f"{path} is empty")
    first, names = _header(rows)
    width = max(map(len, rows[first - 1 if names else first :]))
    file.seek(0)
    return separator, first, names, _column_names(names, width)


def _separator(head: str) -> tuple[str, list[list[str]]]:
    """Return the first separator that splits most rows, and the first rows."""
    for separator in (*_SEPARATORS, ","):
        reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
        rows = [[cell.strip() for cell in row] for row in islice(reader, _HEAD_ROWS)]
        if _usual_width(rows) > 1:
            break
    return separator, rows


def _usual_width(rows: list[list[str]]) -> int:
    """Return the commonest number of cells. In a tie the later rows win, since titles come first."""
    return mode([len(row) for row in reversed(rows) if any(row)] or [0])


def _header(rows: list[list[str]]) -> tuple[int, list[str]]:
    """Return the number of the first row of data, and the header, which is empty if there is none."""
    width = _usual_width(rows)
    for number, row in enumerate(rows):
        if _KNOWN_HEADERS & {*map(folded, row)} and (width == 1 or sum(map(bool, row)) > 1):
            return number + 1, row
    full = [number for number, row in enumerate(rows) if any(row) and len(row) >= width]
    numeric = [number for number in full if any(map(_NUMBER.fullmatch, rows[number][1:]))]
    above = [
        number
        for number in full
        if numeric and number < numeric[0] and any(cell.lower() not in MISSING for cell in rows[number][1:])
    ]
    if above:
        return above[-1] + 1, rows[above[-1]]
    return next((number for number in full if not _is_title(rows[number])), full[0]), []


def _is_title(row: list[str]) -> bool:
    """Tell a title that a spreadsheet has padded with empty cells from an id with no label."""
    return len(row) > 1 and not any(row[1:]) and (" " in row[0] or row[0] == "sep=")


def _column_names(header: list[str], width: int) -> list[str]:
    names = standard_names(
        re.sub(f"^'(?={FORMULA_START})", "", name) or (f"column_{number}" if number else "_index")
        for number, name in enumerate(header)
    ) or ["material_id"]
    if "material_id" not in names and (names[0] == "_index" or "structure" not in names):
        names[0] = "material_id"
    return [*names, *(f"{UNNAMED_LABEL}_{number}" for number in range(len(names), width))]


def _as_numbers(column: pd.Series, separator: str) -> pd.Series:
    cells = column.astype("string").str.strip().str.replace("\u2212", "-")
    with_commas = cells[cells.str.contains(",", na=False)]
    # Unless semicolons point to a decimal comma, 1,234 may be a thousand times 1.234.
    if separator == ";" or not with_commas.str.fullmatch(r"-?[1-9]\d{0,2},\d{3}").all():
        cells = cells.str.replace(",", ".")
    numbers = as_numbers(cells.astype(object).where(cells.notna(), None))
    return column if numbers.dtype == "string" else numbers
