"""A user's data as a table of materials."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from al_workflows.errors import InputError, first_few
from al_workflows.evaluation.labels import read_targets
from al_workflows.materials import STRUCTURE_COLUMNS, UNITS, Materials
from al_workflows.sources.releases import DEMO_NOTE, RELEASES, locate

if TYPE_CHECKING:
    from pymatgen.core import IStructure

Data: TypeAlias = "str | Path | pd.DataFrame | Mapping[str, IStructure] | Iterable[IStructure]"

MAX_MATERIALS = 10_000_000
_KNOWN_COLUMNS = ("material_id", "formula", "structure", *STRUCTURE_COLUMNS, *UNITS)
logger = logging.getLogger(__name__)


class Source(NamedTuple):
    """Materials, and what to call them."""

    materials: Materials
    name: str
    note: str = ""
    """What anyone who reads results from these materials must be told."""


def load(data: Data, *, target: str | None = None, id_prefix: str = "") -> Source:
    """Read a Parquet file or folder, a named release, a data frame, or pymatgen structures.

    Parameters
    ----------
    data
        What to read.
    target
        A column that must be there and hold numbers.
    id_prefix
        Materials that come with no ids get this and their position.
    """
    if isinstance(data, str | Path):
        path = locate(data)
        is_demo = path == RELEASES["demo"]
        source = Source(_tidy(read_parquet(path), str(data)), Path(data).name, DEMO_NOTE if is_demo else "")
    elif isinstance(data, pd.DataFrame):
        source = Source(_from_frame(data, id_prefix), "data frame")
    else:
        source = Source(_tidy(_from_structures(data, id_prefix).table, "the input"), "structures")
    if target is not None:
        read_targets(source.materials.table, target)
    if source.note:
        logger.warning(source.note)
    return source


def read_parquet(path: Path) -> pa.Table:
    """Read a Parquet file, or a folder of them, with the known columns under their standard names."""
    if not path.exists():
        raise InputError(f"there is no file, folder or release named {str(path)!r}")
    try:
        dataset = pq.ParquetDataset(path)
        if (rows := sum(fragment.count_rows() for fragment in dataset.fragments)) > MAX_MATERIALS:
            raise InputError(f"{path} has {rows:,} rows; the limit is {MAX_MATERIALS:,}")
        table = dataset.read()
    except (pa.ArrowException, OSError) as error:
        cause = str(error).splitlines()[0].rsplit("': ", 1)[-1]
        raise InputError(f"{path} cannot be read as a Parquet table of materials: {cause}") from error
    return table.rename_columns(_standard_names(table.column_names))


def read_id_column(table: pa.Table, origin: str) -> pa.ChunkedArray:
    """Return the ids as text, without the spaces around them; an empty id becomes null."""
    if "material_id" not in table.column_names:
        raise InputError(f"{origin} has no material_id column. It has: {first_few(table.column_names, 20)}")
    ids = pc.utf8_trim_whitespace(table["material_id"].cast(pa.string()))
    return pc.if_else(pc.equal(ids, ""), None, ids)


def _standard_names(names: Iterable[object]) -> list[str]:
    standard = [
        tidy if (tidy := str(name).strip().lower()) in _KNOWN_COLUMNS else str(name) for name in names
    ]
    if repeated := [name for name, count in Counter(standard).items() if count > 1]:
        raise InputError(f"more than one column is named {first_few(repeated)}")
    return standard


def _from_structures(
    structures: "Mapping[str, IStructure] | Iterable[IStructure]", id_prefix: str = ""
) -> Materials:
    from pymatgen.core import IStructure

    if isinstance(structures, Mapping | pd.Series):
        named = list(structures.items())
    elif isinstance(structures, Iterable) and not isinstance(structures, IStructure):
        named = list(enumerate(structures))
    else:
        named = [(0, structures)]
    for name, structure in named:
        if not isinstance(structure, IStructure):
            raise InputError(f"item {name} is a {type(structure).__name__}, not a pymatgen Structure")
    return Materials.from_structures(
        [item for _, item in named], _as_ids([name for name, _ in named], id_prefix)
    )


def _as_ids(names: Iterable[object], prefix: str) -> list[str]:
    return [name if isinstance(name, str) else f"{prefix}{name}" for name in names]


def _from_frame(frame: pd.DataFrame, id_prefix: str) -> Materials:
    frame = frame.set_axis(_standard_names(frame.columns), axis=1)
    if "material_id" not in frame:
        frame = frame.assign(material_id=_as_ids(frame.index, "" if frame.index.name else id_prefix))
    try:
        columns = {name: _to_arrow(frame[name]) for name in frame.columns.drop("structure", errors="ignore")}
    except pa.ArrowException as error:
        raise InputError(f"the data frame cannot be read as a table of materials: {error}") from error
    if "structure" in frame:
        structures = _from_structures(frame["structure"]).table
        columns |= {name: structures[name] for name in STRUCTURE_COLUMNS}
    return _tidy(pa.table(columns), "the data frame")


def _to_arrow(column: pd.Series) -> pa.Array:
    if column.name in STRUCTURE_COLUMNS:
        return pa.array(column.map(np.ravel, na_action="ignore"), from_pandas=True)
    return pa.array(column.astype("string") if column.dtype == object else column, from_pandas=True)


def _tidy(table: pa.Table, origin: str) -> Materials:
    """Give a table the types and the unique ids that `Materials` promises."""
    if not len(table):
        raise InputError(f"{origin} holds no materials")
    if missing := [name for name in STRUCTURE_COLUMNS if name not in table.column_names]:
        raise InputError(f"{origin} has no {missing[0]} column. It has: {first_few(table.column_names, 20)}")
    columns = {name: _as_flat_lists(table[name], name, origin) for name in STRUCTURE_COLUMNS}
    columns["material_id"] = read_id_column(table, origin)
    table = table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")])
    materials = Materials(table).with_columns(columns)

    nameless = pd.isna(materials.ids)
    if len(rows := np.flatnonzero(nameless & (materials.site_counts() > 0))):
        raise InputError(f"{origin} has structures with no material_id, in rows {first_few(rows + 1)}")
    repeated = pd.Index(materials.ids).duplicated() & ~nameless
    if repeated.any():
        _check_repeats_agree(materials, origin)
        logger.warning("%s: %d rows repeat an earlier row exactly, and count once", origin, repeated.sum())
    return materials.take(np.flatnonzero(~nameless & ~repeated)) if (nameless | repeated).any() else materials


def _as_flat_lists(column: pa.ChunkedArray, name: str, origin: str) -> pa.Array:
    """Cast a column of lists, or of lists of rows, to its standard type. Null becomes empty or invalid."""
    kind = STRUCTURE_COLUMNS[name]
    try:
        if pa.types.is_nested(column.type) and pa.types.is_nested(column.type.value_type):
            column = pa.chunked_array([_join_rows(column.cast(pa.large_list(kind)).combine_chunks())])
        lists = column.cast(kind)
        values = pc.list_flatten(lists).fill_null(0 if name == "numbers" else np.nan).combine_chunks()
    except (pa.ArrowException, AttributeError) as error:
        raise InputError(
            f"the {name} column of {origin} holds {column.type}, not lists of numbers"
        ) from error
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    return pa.LargeListArray.from_arrays(np.concatenate([[0], np.cumsum(lengths)]), values)


def _join_rows(nested: pa.LargeListArray) -> pa.LargeListArray:
    return pa.LargeListArray.from_arrays(nested.values.offsets.take(nested.offsets), nested.values.values)


def _check_repeats_agree(materials: Materials, origin: str) -> None:
    rows = materials.take(np.flatnonzero(pd.Index(materials.ids).duplicated(keep=False)))
    frame = rows.table.drop_columns(list(STRUCTURE_COLUMNS)).to_pandas(ignore_metadata=True).astype(str)
    distinct = frame.assign(lattice=rows.structure_hashes.to_pylist()).drop_duplicates()["material_id"]
    if len(clashes := distinct[distinct.duplicated()].unique()):
        raise InputError(f"{origin} has rows that share a material_id but differ: {first_few(clashes)}")
