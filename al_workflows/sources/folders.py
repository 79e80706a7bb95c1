"""A folder of structure files with an ``id_prop.csv``, as CGCNN and ALIGNN use."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import pandas as pd

from al_workflows.errors import InputError, RowError, first_few
from al_workflows.materials import READ_ERROR
from al_workflows.sources.ase_files import xyz_records
from al_workflows.sources.delimited import read_delimited
from al_workflows.sources.names import STRUCTURE_FORMATS, without_extension
from al_workflows.sources.records import Record
from al_workflows.sources.unpacking import format_of, open_text, plain_name

_LABEL_TABLES = ("id_prop.csv", "id_prop.tsv", "id_prop.txt")
_MAX_CHARACTERS = 20_000_000


def is_structure_file(path: Path) -> bool:
    """Say whether a file's name is that of one crystal structure."""
    name = plain_name(path).lower()
    return format_of(path) in STRUCTURE_FORMATS or name.startswith(("poscar", "contcar"))


def is_label_table(path: Path) -> bool:
    """Say whether a file is named as a folder's labels are."""
    return plain_name(path).lower() in _LABEL_TABLES


def folder_records(folder: Path) -> Iterator[Record]:
    """Yield a record for each row of the label table, and then for each structure file that it omits.

    An id is a file's path in the folder, without its extension.
    """
    files = {
        path.relative_to(folder).as_posix(): path
        for path in sorted(folder.rglob("*"))
        if not any(part.startswith(".") for part in path.relative_to(folder).parts) and path.is_file()
    }
    tables = [path for name, path in files.items() if "/" not in name and is_label_table(path)]
    if len(tables) > 1:
        raise InputError(
            f"{folder} has more than one table of labels: {first_few(path.name for path in tables)}"
        )
    structures = {name for name, path in files.items() if is_structure_file(path)}
    spellings = defaultdict(list)
    for name in sorted(structures):
        spellings[_id_of(name).casefold()].append(name)

    unlisted = set(structures)
    for row in read_delimited(tables[0]).to_dict("records") if tables else ():
        if pd.isna(given := row.get("material_id")):
            raise RowError(f"{tables[0]} has a row with no id")
        given = given.strip().replace("\\", "/").removeprefix("./")
        names = [given] if given in files else spellings[_id_of(given).casefold()]
        if len(names) > 1:
            names = [name for name in names if _id_of(name) == _id_of(given)] or names
        if len(names) > 1:
            raise RowError(f"the id {given!r} in {tables[0]} may mean any of {first_few(names)}", given)
        if names:
            unlisted.discard(names[0])
            yield row | file_record(files[names[0]], _id_of(names[0]))
        elif sum(map(pd.notna, row.values())) > 1:  # a lone cell with no file is a title or a remark
            yield row | {"material_id": _id_of(given), READ_ERROR: "it has no structure file"}
    yield from (file_record(files[name], _id_of(name)) for name in sorted(unlisted))


def file_record(path: Path, material_id: str) -> dict[str, object]:
    """Return the record of a file that holds one structure."""
    try:
        if format_of(path) in (".xyz", ".extxyz"):
            first, *others = list(xyz_records(path)) or [{}]
            if others:
                raise InputError("it holds several frames; give such a file as DATA by itself")
            return {**first, "material_id": material_id}
        with open_text(path) as file:
            if len(text := file.read(_MAX_CHARACTERS)) == _MAX_CHARACTERS:
                raise InputError(f"it has more than {_MAX_CHARACTERS:,} characters")
        return {"material_id": material_id, "structure": text}
    except InputError as error:
        cause = str(error).replace(str(path), "it")
        return {"material_id": material_id, READ_ERROR: f"its structure cannot be read ({cause})"}


def _id_of(name: str) -> str:
    return unquote(without_extension(name))
