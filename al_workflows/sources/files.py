"""A file or folder as a table. Its name picks the reader."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from al_workflows.errors import InputError, RowError, first_few
from al_workflows.sources import ase_files, folders, records
from al_workflows.sources.delimited import lines_of, read_delimited
from al_workflows.sources.json_files import json_records
from al_workflows.sources.names import without_extension
from al_workflows.sources.records import from_frame, standard_names, tabulate
from al_workflows.sources.unpacking import check_unpacks, format_of

_PARQUET = (".parquet", ".pq")


def read_file(path: Path, *, allow_pickle: bool = False) -> pa.Table:
    """Return a file's columns under their standard names. It may lack ids, or structures."""
    if not path.exists():
        raise InputError(f"there is no file, folder or release named {str(path)!r}")
    if path.is_dir():
        return _read_folder(path)
    match format_of(path):
        case ".parquet" | ".pq":
            return _read_parquet(path)
        case ".json" | ".jsonl" | ".ndjson":
            return tabulate(json_records(path))
        case ".xyz" | ".extxyz":
            return tabulate(ase_files.xyz_records(path))
        case ".db" | ".traj":
            return tabulate(ase_files.database_records(path))
        case ".sql":
            from al_workflows.sources.databases.oqmd_dump import read_dump

            return read_dump(path)
        case ".pkl" | ".pickle":
            return _read_pickle(path, allow_pickle)
        case ".xlsx" | ".xls" | ".ods":
            raise InputError(f"{path} is a workbook: save its sheet as CSV")
    if folders.is_structure_file(path):
        return tabulate([folders.file_record(path, without_extension(path.name))])
    if folders.is_label_table(path) and any(map(folders.is_structure_file, path.parent.iterdir())):
        return _read_folder(path.parent)
    return from_frame(read_delimited(path))


@contextmanager
def naming_lines(data: object) -> Iterator[None]:
    """Add its line to the error of a row that came from a table of text."""
    try:
        yield
    except RowError as error:
        if not isinstance(data, str | Path):
            raise
        path = Path(data).expanduser()
        table = next(filter(folders.is_label_table, path.iterdir()), path) if path.is_dir() else path
        if format_of(table) in (".csv", ".tsv", ".txt") and (lines := lines_of(table, error.material_id)):
            raise InputError(f"{error} (line {first_few(lines)} of {table.name})") from None
        raise


def read_frame(frame: pd.DataFrame) -> pa.Table:
    """Convert a data frame, whose index is its ids if no column is and it is more than positions."""
    is_named = frame.index.name is not None or frame.index.inferred_type == "string"
    if is_named and "material_id" not in standard_names(frame.columns):
        frame = frame.assign(material_id=frame.index)
    return from_frame(frame)


def _read_folder(folder: Path) -> pa.Table:
    if (folder / "id_prop.json").is_file():
        return read_file(folder / "id_prop.json")
    if any(path.suffix.lower() in _PARQUET for path in folder.iterdir()) and not any(
        map(folders.is_structure_file, folder.iterdir())
    ):
        return _read_parquet(folder)
    table = tabulate(folders.folder_records(folder))
    if not len(table):
        raise InputError(f"the folder {folder} holds no CIF, POSCAR, XYZ or Parquet files")
    return table


def _read_parquet(path: Path) -> pa.Table:
    try:
        dataset = pq.ParquetDataset(path)
        if (rows := sum(fragment.count_rows() for fragment in dataset.fragments)) > records.MAX_MATERIALS:
            raise InputError(f"{path} has {rows:,} rows; the limit is {records.MAX_MATERIALS:,}")
        table = dataset.read()
    except (pa.ArrowException, OSError) as error:
        cause = str(error).splitlines()[0].rsplit("': ", 1)[-1]
        raise InputError(f"{path} cannot be read as a Parquet table of materials: {cause}") from error
    table = table.rename_columns(standard_names(table.column_names))
    if "structure" in table.column_names:
        return tabulate(row for batch in table.to_batches(1000) for row in batch.to_pylist())
    if "task_ids" in table.column_names and pa.types.is_nested(table["task_ids"].type):
        tasks = pc.binary_join(table["task_ids"], " ")
        table = table.drop_columns("task_ids").append_column("task_ids", tasks)
    return table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")])


def _read_pickle(path: Path, allowed: bool) -> pa.Table:
    if not allowed:
        raise InputError(
            f"{path} is a pickle, and opening one runs whatever code it holds. If you trust it: "
            f"alw convert {path} --allow-pickle -o table.parquet"
        )
    check_unpacks(path)
    frame = pd.read_pickle(path)
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"{path} holds a {type(frame).__name__}, not a data frame")
    return read_frame(frame)
