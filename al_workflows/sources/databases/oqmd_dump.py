"""OQMD's MySQL dumps, read in one pass. The few columns that matter wait on disk to be joined."""

import io
import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from al_workflows.errors import InputError, first_few
from al_workflows.materials import READ_ERROR
from al_workflows.sources.cells import FULL_OCCUPANCY, atomic_number
from al_workflows.sources.databases.download import cache_folder
from al_workflows.sources.unpacking import open_bytes

_LATTICE = [f"{vector}{axis}" for vector in "xyz" for axis in "123"]
_INT, _REAL, _TEXT = pa.int64(), pa.float64(), pa.string()
_TABLES = {
    "atoms": {
        "id": _INT,
        "structure_id": _INT,
        "element_id": _TEXT,
        **dict.fromkeys([*"xyz", "occupancy"], _REAL),
    },
    "calculations": {"id": _INT, "output_id": _INT, "band_gap": _REAL, "label": _TEXT, "converged": _INT},
    "entries": {"id": _INT, "duplicate_of_id": _INT},
    "formation_energies": {
        "entry_id": _INT,
        "calculation_id": _INT,
        "fit_id": _TEXT,
        "delta_e": _REAL,
        "stability": _REAL,
    },
    "structures": {"id": _INT, "natoms": _INT, **dict.fromkeys(_LATTICE, _REAL)},
}
_OPTIONAL = {"converged", "duplicate_of_id", "stability", "label"}
_MAX_STATEMENT = 2**28  # bytes; mysqldump keeps to about 2**20
logger = logging.getLogger(__name__)


def read_dump(path: Path) -> pa.Table:
    """Return each entry's lowest standard formation energy, with its gap and its relaxed structure."""
    cache_folder().mkdir(parents=True, exist_ok=True)  # a temporary folder may be in memory
    with TemporaryDirectory(dir=cache_folder()) as folder:
        _spill(path, Path(folder))
        return _join(Path(folder))


def lowest_per_entry(table: pa.Table) -> pa.Table:
    """Keep each material's row of lowest ``e_form``, as qmpy does."""
    table = table.sort_by("e_form")
    return table.take(np.unique(table["material_id"].to_numpy(), return_index=True)[1])


def _spill(path: Path, folder: Path) -> None:
    columns: dict[str, list[str]] = {}
    with open_bytes(path) as file, ExitStack() as open_files:
        writers = {
            name: open_files.enter_context(pq.ParquetWriter(folder / name, pa.schema(kinds)))
            for name, kinds in _TABLES.items()
        }
        for name, statement in _statements(file, path):
            if statement.startswith(b"CREATE"):
                columns[name] = re.findall(r"^\s+`(\w+)` ", statement.decode("latin-1"), re.MULTILINE)
                if missing := _TABLES[name].keys() - columns[name] - _OPTIONAL:
                    raise InputError(f"the table {name} of {path} has no column {first_few(sorted(missing))}")
                continue
            try:
                writers[name].write_table(_rows(statement, columns[name], _TABLES[name]))
            except (pa.ArrowInvalid, KeyError) as error:
                raise InputError(f"the table {name} of {path} cannot be read: {str(error)[:200]}") from error
    if missing := _TABLES.keys() - columns.keys():
        raise InputError(f"{path} is not a whole OQMD dump: it has no table {first_few(sorted(missing))}")


def _statements(file: IO[bytes], path: Path) -> Iterator[tuple[str, bytes]]:
    """Yield each statement that creates or fills one of the wanted tables, with that table's name."""
    is_open = False
    while line := file.readline(2**22):
        is_open = line.startswith(b"LOCK TABLES") or (is_open and not line.startswith(b"UNLOCK TABLES"))
        match = re.match(rb"(?:CREATE TABLE|INSERT INTO) `(\w+)`", line)
        if match and line.startswith(b"INSERT"):
            logger.info("Reading the dump's table %s: %.1f GB unpacked", match[1].decode(), file.tell() / 1e9)
        if match and match[1].decode() in _TABLES:
            statement = bytearray(line)
            while not statement.endswith((b";\n", b";\r\n")):
                if not (line := file.readline(2**22)) or len(statement) > _MAX_STATEMENT:
                    raise InputError(
                        f"{path} is cut short, or has a statement of over {_MAX_STATEMENT:,} bytes"
                    )
                statement += line
            yield match[1].decode(), bytes(statement)
    if is_open:
        raise InputError(f"{path} is cut short")


def _rows(statement: bytes, names: list[str], kinds: dict[str, pa.DataType]) -> pa.Table:
    values = statement.partition(b"VALUES")[2].strip()[1:-2]
    # Where these marks are inside quoted text, the new line stays inside it too.
    lines = values.replace(b"),\n(", b"\n").replace(b"),(", b"\n") + b"\n"
    return csv.read_csv(
        io.BytesIO(lines),
        csv.ReadOptions(column_names=names, encoding="latin-1", use_threads=False, block_size=2 * len(lines)),
        csv.ParseOptions(quote_char="'", escape_char="\\", newlines_in_values=True),
        csv.ConvertOptions(
            column_types=kinds,
            include_columns=list(kinds),
            include_missing_columns=True,
            null_values=["NULL"],
            strings_can_be_null=True,
        ),
    )


def _join(folder: Path) -> pa.Table:
    def read(name: str, column: str, among: object) -> pa.Table:
        return pq.read_table(folder / name, filters=pc.field(column).isin(among), pre_buffer=False)

    energies = read("formation_energies", "fit_id", ["standard"]).filter(pc.field("delta_e").is_valid())
    rows = energies.join(
        read("calculations", "id", energies["calculation_id"]), "calculation_id", "id", "inner"
    )
    rows = rows.join(read("entries", "id", rows["entry_id"]), "entry_id", "id", "inner")
    for reason, is_unwanted in {
        "did not converge": pc.field("converged") == 0,
        "are LDA": pc.ends_with(pc.field("label"), "lda"),
        "OQMD marks as duplicates": pc.field("duplicate_of_id") != pc.field("entry_id"),
    }.items():
        before = len(rows)
        rows = rows.filter(~pc.coalesce(is_unwanted, False))
        if before > len(rows):
            logger.warning("Left out %s calculations that %s", f"{before - len(rows):,}", reason)
    rows = rows.join(read("structures", "id", rows["output_id"]), "output_id", "id")
    rows = rows.rename_columns({"entry_id": "material_id", "delta_e": "e_form"})
    rows = lowest_per_entry(rows.sort_by("calculation_id"))

    atoms = read("atoms", "structure_id", rows["output_id"]).sort_by(
        [("structure_id", "ascending"), ("id", "ascending")]
    )
    owners = atoms["structure_id"].to_numpy()
    wanted = rows["output_id"].fill_null(-1).to_numpy()
    starts = np.searchsorted(owners, wanted)
    counts = np.searchsorted(owners, wanted, side="right")
    counts -= starts
    offsets = np.concatenate([[0], np.cumsum(counts)])
    atoms = atoms.take(np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1]))
    codes, symbols = pd.factorize(atoms["element_id"].fill_null("").to_pandas())
    numbers = np.array(list(map(atomic_number, symbols)), np.int64)[codes] * ~(
        atoms["occupancy"].to_numpy() < FULL_OCCUPANCY
    )

    def side_by_side(table: pa.Table, names: list[str]) -> object:
        return np.column_stack([table[name].to_numpy() for name in names]).ravel()

    return pa.table(
        {
            "material_id": rows["material_id"].cast(_TEXT),
            **{name: rows[name] for name in ("e_form", "band_gap", "stability")},
            "lattice": pa.LargeListArray.from_arrays(
                9 * np.arange(len(rows) + 1), side_by_side(rows, _LATTICE)
            ),
            "numbers": pa.LargeListArray.from_arrays(offsets, numbers),
            "frac_coords": pa.LargeListArray.from_arrays(3 * offsets, side_by_side(atoms, [*"xyz"])),
            READ_ERROR: pc.if_else(
                counts == rows["natoms"].to_numpy(), None, "the dump lacks some of its atoms"
            ),
        }
    )
