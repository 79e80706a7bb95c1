"""A user's data as a table of materials."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from al_workflows.arrays import matrix_to_column
from al_workflows.errors import InputError, RowError, first_few
from al_workflows.evaluation.labels import folded, read_numbers, read_targets
from al_workflows.materials import GIVEN_DESCRIPTORS, STRUCTURE_COLUMNS, Materials
from al_workflows.sources.databases.catalog import DEMO_FILES, DEMO_NOTE, is_named
from al_workflows.sources.delimited import UNNAMED_LABEL
from al_workflows.sources.files import naming_lines, read_file, read_frame
from al_workflows.sources.records import standard_names, tabulate

if TYPE_CHECKING:
    from maggma.core import Store
    from pymatgen.core import IStructure

type Data = str | Path | pd.DataFrame | Store | Mapping[str, IStructure] | Iterable[IStructure]
type Ids = str | Path | pd.DataFrame | Iterable[str]

_ANY_LABEL = (UNNAMED_LABEL, "target", "prop", "property", "value")
logger = logging.getLogger(__name__)


class Source(NamedTuple):
    """Materials, and what to call them."""

    materials: Materials
    name: str
    note: str = ""
    """What anyone who reads results from these materials must be told."""


def load(data: Data, *, target: str | None = None, id_prefix: str = "", allow_pickle: bool = False) -> Source:
    """Read a file, a folder, a named release, a data frame, a maggma store or structures.

    Parameters
    ----------
    data
        What to read.
    target
        A column that must be there and hold numbers. A table's only label takes this name if it has none.
    id_prefix
        Materials that come with no ids get this and their position.
    allow_pickle
        Open a pickle, which runs whatever code it holds.
    """
    with naming_lines(data):
        table, name, note = read_table(data, allow_pickle=allow_pickle)
        if "material_id" not in table.column_names:
            if isinstance(data, str | Path) and Path(data).suffix.lower() == ".parquet":
                raise _without_ids(table, name)
            numbers = data.index if isinstance(data, pd.DataFrame) else range(len(table))
            table = table.append_column(
                "material_id", pa.array([f"{id_prefix}{n}" for n in numbers], pa.string())
            )
        materials = _tidy(table, str(data) if isinstance(data, str | Path) else f"the {name}")
        if target is not None:
            materials = Materials(_with_label_named(materials.table, target))
            read_targets(materials.table, target)
    return Source(materials, name, note)


def load_ids(source: Ids) -> list[str]:
    """Return the distinct ids in any file, folder or release, in a data frame, or in a list."""
    if isinstance(source, str | Path):
        source = read_id_column(read_table(source)[0], str(source)).drop_null().to_pylist()
    elif isinstance(source, pd.DataFrame):
        source = source.get("material_id", source.index)
    return sorted({str(found).strip() for found in source} - {""})


def read_labelled_ids(data: Data, target: str | None = None) -> pa.Table:
    """Return a table of ids and labels, which needs no structures. Rows that share an id must agree."""
    with naming_lines(data):
        table, name, _ = read_table(data)
        table = table.select([field.name for field in table.schema if not pa.types.is_nested(field.type)])
        rows = Materials(table).with_columns({"material_id": read_id_column(table, name)})
        table = _without_repeats(rows, name).table
        if target is not None:
            table = _with_label_named(table, target)
            read_targets(table, target)
    return table


def read_table(data: Any, *, allow_pickle: bool = False) -> tuple[pa.Table, str, str]:
    """Return the columns of any input, which may lack ids or structures, with its name and its note."""
    note = ""
    if isinstance(data, pd.DataFrame):
        table, name = read_frame(data), "data frame"
    elif hasattr(data, "query_one"):
        data.connect()
        table = tabulate({"index": doc.get(data.key), **doc} for doc in data.query())
        name = "store"
    elif not isinstance(data, str | Path):
        table, name = _from_structures(data), "structures"
    elif not is_named(data):
        table = read_file(Path(data).expanduser(), allow_pickle=allow_pickle)
        name = Path(data).resolve().name
    elif data in DEMO_FILES:
        table = read_file(DEMO_FILES[str(data)])
        name = str(data)
        note = DEMO_NOTE * (data == "demo")
    else:
        from al_workflows.sources.databases.cache import read_release

        table, name, note = read_release(str(data), allow_pickle=allow_pickle)
    if note:
        logger.warning(note)
    return table, name, note


def read_id_column(table: pa.Table, origin: str) -> pa.ChunkedArray:
    """Return the ids as text, without the spaces around them; an empty id becomes null."""
    if "material_id" not in table.column_names:
        raise _without_ids(table, origin)
    ids = pc.utf8_trim_whitespace(table["material_id"].cast(pa.string()))
    return pc.if_else(pc.equal(ids, ""), None, ids)


def _without_ids(table: pa.Table, origin: str) -> InputError:
    return InputError(f"{origin} has no material_id column. It has: {first_few(table.column_names, 20)}")


def _from_structures(structures: Any) -> pa.Table:
    if hasattr(structures, "lattice") or hasattr(structures, "cell") or not isinstance(structures, Iterable):
        structures = [structures]
    items = pd.Series(
        structures if isinstance(structures, Mapping | pd.Series) else dict(enumerate(structures)),
        dtype=object,
    )
    for name, item in items.items():
        if not (isinstance(item, Mapping) or hasattr(item, "frac_coords") or hasattr(item, "cell")):
            raise InputError(f"item {name} is a {type(item).__name__}, not a pymatgen Structure")
    is_keyed = isinstance(structures, Mapping) or items.index.inferred_type == "string"
    return tabulate(
        {
            **({"material_id": str(name)} if is_keyed else {}),
            **(item if isinstance(item, Mapping) else {"structure": item}),
        }
        for name, item in items.items()
    )


def _with_label_named(table: pa.Table, target: str) -> pa.Table:
    numeric = [
        field.name
        for field in table.schema
        if pa.types.is_floating(field.type) or folded(field.name) in _ANY_LABEL
    ]
    is_new = "," not in target and folded(target) not in map(folded, table.column_names)
    if is_new and len(numeric) == 1 and folded(numeric[0]) in _ANY_LABEL:
        return table.rename_columns({numeric[0]: standard_names([target.strip()])[0]})
    return table


def _with_descriptors(table: pa.Table, origin: str) -> pa.Table:
    """Give a table that has the 273 descriptors in place of structures the columns of `Materials`."""
    from al_workflows.features.descriptors import LABELS

    if GIVEN_DESCRIPTORS not in table.column_names:
        if not (len(table.column_names) > len(LABELS) and {*LABELS} & {*table.column_names}):
            missing = next(name for name in STRUCTURE_COLUMNS if name not in table.column_names)
            raise InputError(
                f"{origin} has no structures: no {missing} column, no structure, atoms or cif column, "
                f"and not the {len(LABELS)} descriptors. It has: {first_few(table.column_names, 20)}"
            )
        if missing_labels := [label for label in LABELS if label not in table.column_names]:
            raise InputError(
                f"{origin} has no structures, and lacks the descriptors {first_few(missing_labels)}"
            )
        values = np.column_stack([read_numbers(table, label) for label in LABELS])
        table = table.drop_columns(list(LABELS)).append_column(GIVEN_DESCRIPTORS, matrix_to_column(values))
    empty = {name: pa.nulls(len(table), kind) for name, kind in STRUCTURE_COLUMNS.items()}
    packed = table[GIVEN_DESCRIPTORS].cast(pa.list_(pa.float64(), len(LABELS)))
    return Materials(table).with_columns(empty | {GIVEN_DESCRIPTORS: packed}).table


def _tidy(table: pa.Table, origin: str) -> Materials:
    """Give a table the types and the unique ids that `Materials` promises."""
    if not len(table):
        raise InputError(f"{origin} holds no materials")
    if not STRUCTURE_COLUMNS.keys() <= {*table.column_names}:
        table = _with_descriptors(table, origin)
    columns = {name: _as_flat_lists(table[name], name, origin) for name in STRUCTURE_COLUMNS}
    materials = Materials(table).with_columns(columns | {"material_id": read_id_column(table, origin)})

    if len(rows := np.flatnonzero(pd.isna(materials.ids) & (materials.site_counts() > 0))):
        raise InputError(f"{origin} has structures with no material_id, in rows {first_few(rows + 1)}")
    return _without_repeats(materials, origin)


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


def _without_repeats(materials: Materials, origin: str) -> Materials:
    """Keep the first row of each id, after checking that the others equal it, and no row without an id."""
    ids = pd.Index(materials.ids)
    if (repeated := ids.duplicated() & ids.notna()).any():
        rows = materials.take(np.flatnonzero(ids.duplicated(keep=False) & ids.notna()))
        frame = rows.table.drop_columns(rows.defining_columns).to_pandas(ignore_metadata=True).astype(str)
        distinct = frame.assign(lattice=rows.structure_hashes.to_pylist()).drop_duplicates()["material_id"]
        if len(clashes := distinct[distinct.duplicated()].unique()):
            raise RowError(
                f"{origin} has rows that share a material_id but differ: {first_few(clashes)}", clashes[0]
            )
        logger.warning("%s: %d rows repeat an earlier row exactly, and count once", origin, repeated.sum())
    unwanted = repeated | ids.isna()
    return materials.take(np.flatnonzero(~unwanted)) if unwanted.any() else materials
