"""Records of any source as one table, with the known columns under their standard names."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, groupby, islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from al_workflows.errors import InputError, first_few
from al_workflows.evaluation.labels import LABEL_NAMES, MISSING, folded
from al_workflows.materials import MAX_SITES, READ_ERROR, STRUCTURE_COLUMNS
from al_workflows.sources.cells import NO_CELL, Cell, to_cell

Record = Mapping[str, Any]
Names = tuple[str, ...]

MAX_MATERIALS = 10_000_000
# Of several names in one table, the earliest wins.
ID_NAMES = (
    *("material_id", "jid", "_oqmd_entry_id", "entry_id", "mp_id", "mbid", "id", "ids"),
    *("task_id", "cif_id", "structure_id", "filename", "file", "index"),
)
STRUCTURE_NAMES = ("structure", "atoms", "final_structure", "final_str", "cif", "poscar")
_STANDARD = {
    "material_id": ID_NAMES,
    "formula": ("formula", "formula_pretty", "pretty_formula", "chemical_formula_reduced"),
    "structure": STRUCTURE_NAMES,
    **{name: (name,) for name in (*STRUCTURE_COLUMNS, "recipe", "task_ids")},
    **LABEL_NAMES,
}
_SPREAD_OUT = {"lattice_mat", "sites", "_oqmd_sites", "species_at_sites", "frac_coords"}
_TEXT = ("material_id", "formula", "recipe", "task_ids", READ_ERROR)
_SCALARS = {str, float, int, bool}
_BLANKS = dict.fromkeys((None, *MISSING), np.nan)
_RECORDS_AT_ONCE = 1000


def standard_names(names: Iterable[object]) -> list[str]:
    """Rename the known columns, whatever their case, spacing or source."""
    result = [str(name) for name in names]
    keys = list(map(folded, result))
    for standard, aliases in _STANDARD.items():
        found = next((key for key in map(folded, aliases) if key in keys), None)
        result = [standard if key == found else name for name, key in zip(result, keys, strict=True)]
    if repeated := [name for name, count in Counter(result).items() if count > 1]:
        raise InputError(f"more than one column is named {first_few(repeated)}")
    return result


def tabulate(records: Iterable[Record]) -> pa.Table:
    """Keep each record's structure and its plain values. A structure that fails gets a `READ_ERROR`."""
    frames, cells, count = [], [], 0
    stream = _split(records)
    while batch := list(islice(stream, _RECORDS_AT_ONCE)):
        if (count := count + len(batch)) > MAX_MATERIALS:
            raise InputError(f"there are more than {MAX_MATERIALS:,} materials, which is the limit")
        names, rows, found = zip(*batch, strict=True)
        frames.append(_frame(names, rows))
        cells.append(cell_columns(found))
    if not frames:
        return pa.table({})
    table = from_frame(pd.concat(frames, ignore_index=True))
    structures = pa.concat_tables(cells)
    if READ_ERROR not in table.column_names and not len(pc.list_flatten(structures["numbers"])):
        return table
    return pa.table(
        dict(zip(table.column_names, table.columns, strict=True))
        | {name: structures[name] for name in STRUCTURE_COLUMNS}
    )


def cell_columns(cells: Iterable[Cell]) -> pa.Table:
    """Return the `STRUCTURE_COLUMNS` of some structures."""
    columns = {}
    for name, parts in zip(STRUCTURE_COLUMNS, zip(*cells, strict=True), strict=True):
        columns[name] = pa.LargeListArray.from_arrays(np.cumsum([0, *map(len, parts)]), np.concatenate(parts))
    return pa.table(columns)


def read_cell(given: Any) -> tuple[Cell, str | None]:
    """Return a structure, or why it cannot be read."""
    try:
        cell = to_cell(given)
    except (ValueError, TypeError, KeyError, IndexError, RuntimeError, AttributeError) as error:
        cause = re.sub(r"^string:(\d+)\S*", r"line \1:", str(error).strip().split("\n")[0])[:200]
        return NO_CELL, f"its structure cannot be read ({cause or type(error).__name__})"
    if len(cell.numbers) > MAX_SITES:
        return NO_CELL, f"it has more than {MAX_SITES:,} sites"
    return cell, None


def from_frame(frame: pd.DataFrame) -> pa.Table:
    """Convert a data frame. A ``structure`` column may hold anything that `cells.to_cell` reads."""
    frame = frame.set_axis(standard_names(frame.columns), axis=1)
    try:
        columns = {name: _to_arrow(frame[name]) for name in frame.columns.drop("structure", errors="ignore")}
    except pa.ArrowException as error:
        raise InputError(f"the data frame cannot be read as a table of materials: {error}") from error
    if "structure" in frame and len(frame):
        cells, errors = zip(*map(read_cell, frame["structure"]), strict=True)
        structures = cell_columns(cells)
        columns |= {name: structures[name] for name in STRUCTURE_COLUMNS}
        if any(errors):
            columns[READ_ERROR] = pa.array(errors, pa.string())
    return pa.table(columns)


def _split(records: Iterable[Record]) -> Iterator[tuple[Names, tuple[Any, ...], Cell]]:
    """Yield each record's names, its plain values with None for the others, and its structure."""
    names: Names = ()
    holder, standard = None, lru_cache(1000)(standard_names)
    for record in records:
        if not isinstance(record, Mapping):
            raise InputError(f"a record is a {type(record).__name__}, not a mapping of names to values")
        if "attributes" in record and isinstance(record["attributes"], Mapping):
            record = {**record, **record["attributes"]}
        if (own := tuple(record)) != names:  # records that share the one tuple are quick to join
            names = own
            holder = dict(zip(standard(own), own, strict=True)).get("structure")
        cell, error = read_cell(record[holder] if holder else record if _SPREAD_OUT & record.keys() else None)
        changes = _nested_values(record)
        if holder and type(record[holder]) in _SCALARS:
            changes[holder] = None
        if error and not record.get(READ_ERROR):
            changes[READ_ERROR] = error
        record = {**record, **changes} if changes else record
        values = tuple([value if type(value) in _SCALARS else None for value in record.values()])
        yield names if len(values) == len(names) else tuple(record), values, cell


def _frame(names: Sequence[Names], rows: Sequence[tuple[Any, ...]]) -> pd.DataFrame:
    """Join rows that may have different columns. A column with no value is left out."""
    runs = [(own, len(list(run))) for own, run in groupby(names)]
    places = {name: place for place, name in enumerate(dict.fromkeys(chain(*(own for own, _ in runs))))}
    cells, start = np.full((len(rows), len(places)), None, order="F"), 0
    for own, length in runs:
        cells[start : start + length, [places[name] for name in own]] = np.array(
            rows[start : start + length], object
        )
        start += length
    columns = {
        name: _as_floats(column)
        for name, column in zip(places, cells.T, strict=True)
        if any(value is not None for value in column)
    }
    return pd.DataFrame(columns, range(len(rows))).infer_objects()


def _as_floats(column: NDArray[Any]) -> NDArray[Any]:
    """Convert a column of floats and blanks while it is in the processor's cache. Leave any other."""
    try:
        floats = np.array([value if type(value) is float else _BLANKS[value] for value in column.tolist()])
    except KeyError:
        return column
    return column if np.isnan(floats).all() else floats


def _nested_values(record: Record) -> dict[str, Any]:
    found = {}
    if isinstance(moduli := record.get("bulk_modulus"), Mapping):
        found["bulk_modulus"] = moduli.get("vrh")
    if isinstance(tasks := record.get("task_ids"), list):
        found["task_ids"] = " ".join(map(str, tasks))
    return found


def _to_arrow(column: pd.Series) -> pa.Array:
    if column.name in STRUCTURE_COLUMNS:
        return pa.array(column.map(np.ravel, na_action="ignore"), from_pandas=True)
    if column.name == "material_id" and column.dtype.kind == "f":
        column = column.convert_dtypes()
    if column.dtype == object or column.name in _TEXT:
        if column.name in ("bulk_modulus", "task_ids"):
            column = column.map(lambda value: _nested_values({column.name: value}).get(column.name, value))
        kind = pd.api.types.infer_dtype(column)
        if column.name not in _TEXT and (kind != "string" or column.name in LABEL_NAMES):
            return pa.array(as_numbers(column), from_pandas=True)
        column = column.astype("string")
    return pa.array(column, from_pandas=True)


def as_numbers(column: pd.Series) -> pd.Series:
    """Return a column as numbers if each value is one or is missing, and else as text."""
    numbers = pd.to_numeric(column, errors="coerce")
    unread = column[numbers.isna() & column.notna()].astype(str).drop_duplicates()
    if not unread.str.strip().str.lower().isin(MISSING).all():
        return column.astype("string")
    # pandas's own parser may be off in the last digit.
    return column.where(numbers.notna()).astype(float) if numbers.dtype.kind == "f" else numbers
