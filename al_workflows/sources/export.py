"""Tables out: the file's extension picks the format."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from al_workflows.atomic import replacing
from al_workflows.errors import InputError
from al_workflows.materials import GIVEN_DESCRIPTORS, STRUCTURE_COLUMNS
from al_workflows.sources.databases.catalog import is_named
from al_workflows.sources.delimited import FORMULA_START
from al_workflows.sources.structure_export import check_folder, write_folder, write_xyz

TABLE_FORMATS = (".csv", ".csv.gz", ".tsv", ".parquet", ".json", ".jsonl")
FOLDER = "no extension for a folder of POSCAR files"
_BULK_COLUMNS = [
    GIVEN_DESCRIPTORS,
    *(prefix + name for prefix in ("", "input_") for name in STRUCTURE_COLUMNS),
]
STRUCTURE_FORMATS = (*TABLE_FORMATS, ".xyz", ".extxyz", FOLDER)


def check_output(
    output: str | Path | None, *, inputs: Iterable[object] = (), formats: tuple[str, ...] = TABLE_FORMATS
) -> None:
    """Refuse, before any work is done, an output that could not be written or would replace an input."""
    if output is None:
        return
    path = Path(output).expanduser()
    if FOLDER in formats and not path.suffix:
        check_folder(path)
    elif formats and not path.name.lower().endswith(formats):
        raise InputError(f"cannot tell the format of {output}: end its name with {', '.join(formats)}")
    elif path.is_dir():
        raise InputError(f"the output {output} is a folder")
    if not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        raise InputError(f"cannot write {output}: the folder {path.parent} is missing or read-only")
    for given in inputs:
        if isinstance(given, str | Path) and not is_named(given):
            own, other = path.resolve(), Path(given).expanduser().resolve()
            if own.is_relative_to(other) or other.is_relative_to(own):
                raise InputError(f"the output {output} would overwrite the input {given}, or go inside it")


def write_table(frame: pd.DataFrame, output: str | Path, targets: Sequence[str] = ()) -> None:
    """Write a table, whole or not at all. CSV and TSV leave the structures out.

    ``targets`` are the labels for a folder's ``id_prop.csv``.
    """
    path = Path(output).expanduser()
    name = path.name.lower()
    if not path.suffix:
        write_folder(frame, path, targets)
        return
    with replacing(path) as scratch:
        if name.endswith(".parquet"):
            frame.to_parquet(scratch, index=False)
        elif name.endswith("xyz"):
            write_xyz(frame, scratch)
        elif name.endswith((".json", ".jsonl")):
            frame.to_json(scratch, orient="records", lines=name.endswith("l"), double_precision=15)
        else:
            cells = _as_spreadsheet_text(frame.drop(columns=_BULK_COLUMNS, errors="ignore"))
            separator = "\t" if name.endswith(".tsv") else ","
            compression = "gzip" if name.endswith(".gz") else None
            cells.to_csv(scratch, index=False, sep=separator, compression=compression)


def needs_structures(output: str | Path | None) -> bool:
    """Say whether a result needs its structures: all do but those that go to CSV or TSV."""
    return output is None or not str(output).lower().endswith((".csv", ".csv.gz", ".tsv"))


def dropped_path(output: str | Path) -> Path:
    """Return the file, beside an output, that lists the materials left out of it."""
    return Path(output).expanduser().with_name(f"{Path(output).name}.dropped.csv")


def _as_spreadsheet_text(frame: pd.DataFrame) -> pd.DataFrame:
    def quoted(cells: "pd.Series | pd.Index") -> "pd.Series | pd.Index":
        return cells.astype("string").str.replace(f"^(?={FORMULA_START})", "'", regex=True)

    text = frame.select_dtypes(["object", "string", "category"])
    safe = frame.assign(**{name: quoted(text[name]) for name in text})
    return safe.set_axis(quoted(safe.columns), axis=1)
