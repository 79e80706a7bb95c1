"""Subsets as extended XYZ, or as a folder that ALIGNN's own trainer reads."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from al_workflows.errors import InputError, first_few
from al_workflows.materials import GIVEN_DESCRIPTORS, STRUCTURE_COLUMNS

_MANIFEST = ".alw-files"


def write_xyz(frame: pd.DataFrame, path: Path) -> None:
    """Write one frame per material, with its other columns in the comment line."""
    from ase.io.extxyz import write_extxyz

    values = frame.drop(columns=list(STRUCTURE_COLUMNS)).to_dict("records")
    with path.open("w", encoding="utf-8") as file:
        for atoms, row in zip(_as_atoms(frame), values, strict=True):
            atoms.info = {
                name: re.sub(r"[\r\n]", " ", value).replace("\\", "\\\\") if isinstance(value, str) else value
                for name, value in row.items()
                if np.isscalar(value) and not pd.isna(value) and value != ""
            }
            write_extxyz(file, atoms)


def check_folder(folder: Path) -> None:
    """Refuse to replace anything but an empty folder, or files of an earlier export."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"an output with no extension is a folder, but {folder} is a file")
    manifest = folder / _MANIFEST
    ours = {_MANIFEST, *manifest.read_text(encoding="utf-8").split()} if manifest.exists() else set()
    if others := sorted({path.name for path in folder.iterdir()} - ours):
        raise InputError(f"the folder {folder} holds other files ({first_few(others, 3)}): name a new one")


def write_folder(frame: pd.DataFrame, folder: Path, targets: Sequence[str]) -> None:
    """Write a POSCAR per material and an ``id_prop.csv`` with no header. Names are percent-encoded ids."""
    from ase.io.vasp import write_vasp

    check_folder(folder)
    names = [
        re.sub(r"^[.-]", lambda mark: f"%{ord(mark[0]):X}", quote(name, safe="")) + ".vasp"
        for name in frame["material_id"]
    ]
    if len({name.lower() for name in names}) < len(names):
        raise InputError(
            "some ids differ only in letter case, which a folder may not keep apart: write Parquet"
        )
    with TemporaryDirectory(prefix=".partial-", dir=folder.parent) as scratch:
        new = Path(scratch, "new")
        new.mkdir()
        for name, atoms in zip(names, _as_atoms(frame), strict=True):
            write_vasp(new / name, atoms, direct=True, sort=True)
        labels = frame.reindex(columns=list(targets) or ["label"]).set_axis(names)
        labels.to_csv(new / "id_prop.csv", header=False, na_rep="nan")
        (new / _MANIFEST).write_text("\n".join(["id_prop.csv", *names]), encoding="utf-8")
        if folder.exists():
            folder.rename(Path(scratch, "old"))
        new.rename(folder)


def _as_atoms(frame: pd.DataFrame) -> Iterator[Any]:
    from ase import Atoms

    if GIVEN_DESCRIPTORS in frame:
        raise InputError("these materials have features but no structures: write CSV, Parquet or JSON")
    for lattice, numbers, coords in frame[list(STRUCTURE_COLUMNS)].itertuples(index=False):
        yield Atoms(
            numbers=numbers,
            cell=np.reshape(lattice, (3, 3)),
            scaled_positions=np.reshape(coords, (-1, 3)),
            pbc=True,
        )
