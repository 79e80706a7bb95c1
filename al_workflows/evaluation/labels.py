"""Labels: how a column is found and read, and which of its values a model may learn from."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from al_workflows.arrays import Floats
from al_workflows.errors import InputError, RowError, unknown

_NOT_LABELS = ("material_id", "formula")
MISSING = ("", "na", "n/a", "#n/a", "nan", "none", "null", "-")
_PLACEHOLDERS = [sign * (10**digits - 1) for digits in range(3, 11) for sign in (-1, 1)]  # ±999, ±9999, ...
# What the databases call each label. Of several names in one table, the earliest wins.
LABEL_NAMES = {
    "e_form": (
        "e_form",
        "formation_energy_per_atom",
        "e_form_per_atom",
        "form_enp",
        "delta_e",
        "_oqmd_delta_e",
    ),
    "band_gap": ("band_gap", "optb88vdw_bandgap", "op_gap", "gap opt", "gap pbe", "_oqmd_band_gap"),
    "bulk_modulus": ("bulk_modulus", "bulk_modulus_kv", "kv", "bulk_modulus_vrh", "k_vrh"),
}


class Targets(NamedTuple):
    """The labels that a command learns from."""

    names: list[str]
    labels: Floats
    """(materials,), or (materials, targets) for several."""
    reasons: NDArray[np.object_]
    """Why each material's labels are unusable; empty where all are usable."""


def read_targets(columns: pa.Table, target: str) -> Targets:
    """Read the column that ``target`` names, or several that it joins with commas."""
    wanted = [target] if target in columns.column_names else target.split(",")
    names = list(dict.fromkeys(find_column(columns, name) for name in wanted))
    labels = [read_labels(columns, name) for name in names]
    reasons = np.full(len(columns), "", dtype=object)
    for name, values in zip(names, labels, strict=True):
        reasons = np.where(reasons == "", label_defects(name, values), reasons)
    return Targets(names, labels[0] if len(names) == 1 else np.column_stack(labels), reasons)


def single_target(columns: pa.Table, target: str) -> str:
    """Return the name of the one column that ``target`` means."""
    first, *others = read_targets(columns, target).names
    if others:
        raise InputError(f"a model learns one target; name one of {target}")
    return first


def find_column(columns: pa.Table, wanted: str, *, kind: str = "target") -> str:
    """Return the name of the column that ``wanted`` means, in any letter case or by a database's name."""
    names = [name for name in columns.column_names if name not in _NOT_LABELS]
    matches = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
    matches = matches or [
        name
        for name in names
        if folded(wanted) in map(folded, LABEL_NAMES.get(name, ())[1:])
        or (name, wanted) == ("band_gap", "bandgap")
    ]
    if wanted not in names and len(matches) != 1:
        raise unknown(kind, wanted, (name for name in names if _can_hold_labels(columns[name].type)))
    return wanted if wanted in names else matches[0]


def folded(name: str) -> str:
    """Return a column's name without case, spaces, underscores and hyphens."""
    return re.sub(r"[\s_-]", "", name).casefold()


def read_labels(columns: pa.Table, name: str) -> Floats:
    """Return a column's labels, with NaN for a missing one and for a placeholder such as -999."""
    labels = read_numbers(columns, name)
    all_nines = np.isin(labels, _PLACEHOLDERS)
    others = labels[np.isfinite(labels) & ~all_nines]
    # Among other labels, 999 may well be a melting point.
    is_outside = (labels < others.min(initial=np.inf)) | (labels > others.max(initial=-np.inf))
    return np.where(all_nines & is_outside, np.nan, labels)


def read_numbers(columns: pa.Table, name: str) -> Floats:
    """Return a column as numbers, with NaN for an empty cell."""
    column = columns[name]
    if not _can_hold_labels(column.type):
        raise InputError(f"the column {name!r} holds {column.type}, not numbers")
    values = column.to_pandas()
    numbers: Floats = pd.to_numeric(values, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    unread = values[np.isnan(numbers) & values.notna()].astype(str)
    if len(words := unread[~unread.str.strip().str.lower().isin(MISSING)]):
        owner = columns["material_id"][words.index[0]].as_py()
        raise RowError(
            f"the column {name!r} holds text that is not a number: {words.iloc[0]!r} for {owner}", owner
        )
    return numbers


def label_defects(target: str, labels: Floats) -> NDArray[np.object_]:
    """Return why each label is unusable; empty where it is usable."""
    reasons = np.full(len(labels), "", dtype=object)
    if target == "bulk_modulus":
        reasons[labels <= 0] = "its bulk_modulus is 0 or less"
    reasons[np.abs(labels) > np.finfo(np.float32).max] = f"its {target} is infinite"
    reasons[np.isnan(labels)] = f"it has no {target} label"
    return reasons


def _can_hold_labels(kind: pa.DataType) -> bool:
    return not (pa.types.is_nested(kind) or pa.types.is_temporal(kind))
