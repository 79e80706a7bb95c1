"""The table of materials: ids, lattices, sites and labels, as Arrow columns."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import gemmi
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from al_workflows.arrays import Floats, Ints, Mask
from al_workflows.errors import InputError

if TYPE_CHECKING:
    from pymatgen.core import Structure

STRUCTURE_COLUMNS = {
    "lattice": pa.large_list(pa.float64()),
    "numbers": pa.large_list(pa.int64()),
    "frac_coords": pa.large_list(pa.float64()),
}
GIVEN_DESCRIPTORS = "descriptors"
READ_ERROR = "read_error"
UNITS = {"e_form": "eV/atom", "band_gap": "eV", "bulk_modulus": "GPa"}
LAST_ELEMENT = 118
SYMBOLS = [gemmi.Element(number).name for number in range(LAST_ELEMENT + 1)]
MAX_SITES = 20_000
MAX_LATTICE_LENGTH = 10_000  # Å
MIN_VOLUME_PER_SITE = 0.1  # Å³
COLLAPSED_LATTICE = "the lattice is collapsed"


class Crystals(NamedTuple):
    """Well-formed structures as flat arrays, for kernels."""

    lattices: Floats
    """(structures, 3, 3) in Å; rows are vectors."""
    numbers: Ints
    """(sites,) atomic numbers."""
    frac_coords: Floats
    """(sites, 3)"""
    offsets: Ints
    """(structures + 1,) where each structure's sites begin."""

    def part(self, structures: slice) -> Crystals:
        """Return a run of consecutive structures."""
        offsets = self.offsets[structures.start : structures.stop + 1]
        sites = slice(offsets[0], offsets[-1])
        return Crystals(
            self.lattices[structures], self.numbers[sites], self.frac_coords[sites], offsets - offsets[0]
        )


class Materials:
    """Materials, one per row. A row's structure may be broken: see `defects`.

    The table has a unique ``material_id``, the `STRUCTURE_COLUMNS` with no nulls, and any other columns.
    A table that came with features in place of structures has them in `GIVEN_DESCRIPTORS`, and no sites.
    `READ_ERROR`, if it is there, says why a row's structure could not be read.
    `sources.loading.load` makes one from a user's data.
    """

    def __init__(self, table: pa.Table) -> None:
        self.table = table

    def __len__(self) -> int:
        return len(self.table)

    @property
    def has_structures(self) -> bool:
        """Whether the rows are structures, not just their descriptors."""
        return GIVEN_DESCRIPTORS not in self.table.column_names

    @property
    def defining_columns(self) -> list[str]:
        """The columns that say what each material is."""
        return [
            name
            for name in (*STRUCTURE_COLUMNS, GIVEN_DESCRIPTORS, READ_ERROR)
            if name in self.table.column_names
        ]

    def structures(self) -> Iterator["Structure"]:
        """Yield well-formed rows as pymatgen structures, with their sites wrapped into the cell."""
        from pymatgen.core import Structure

        crystals = self.crystals()
        for row in range(len(self)):
            one = crystals.part(slice(row, row + 1))
            yield Structure(one.lattices[0], one.numbers.tolist(), one.frac_coords, to_unit_cell=True)

    def take(self, rows: Ints) -> Self:
        """Return the given rows, in the given order."""
        return type(self)(self.table.take(rows))

    def with_columns(self, columns: Mapping[str, pa.Array | pa.ChunkedArray]) -> Self:
        """Return a copy with these columns added or replaced."""
        existing = dict(zip(self.table.column_names, self.table.columns, strict=True))
        return type(self)(pa.table({**existing, **columns}))

    @cached_property
    def ids(self) -> NDArray[np.object_]:
        """The material ids."""
        return np.asarray(self.table["material_id"], dtype=object)

    @cached_property
    def structure_hashes(self) -> pa.Array:
        """A 16-byte digest of each row's exact `defining_columns`."""
        digests = [blake2b(digest_size=16) for _ in range(len(self))]
        for row, error in self._read_errors().items():
            digests[row].update(error.encode())
        for name in (name for name in self.defining_columns if name != READ_ERROR):
            values, offsets = self._flat(name)
            bounds = offsets.tolist()
            for digest, start, stop in zip(digests, bounds, bounds[1:], strict=False):
                digest.update(values[start:stop].data)
                digest.update((stop - start).to_bytes(8))
        return pa.array([digest.digest() for digest in digests], pa.binary(16))

    def crystals(self) -> Crystals:
        """Return the structures as flat arrays. Every row must be free of `defects`."""
        numbers, offsets = self._flat("numbers")
        lattices = self._flat("lattice")[0]
        frac_coords = self._flat("frac_coords")[0]
        # Copies, because numba would compile again for Arrow's read-only buffers.
        return Crystals(
            lattices.reshape(-1, 3, 3).copy(), numbers.copy(), frac_coords.reshape(-1, 3).copy(), offsets
        )

    def site_counts(self) -> Ints:
        """Return the number of sites of each row."""
        return self._lengths("numbers")

    def volumes_per_site(self) -> Floats:
        """Return each row's volume per site in Å³; NaN if it has no usable lattice."""
        values, offsets = self._flat("lattice")
        rows = np.flatnonzero((np.diff(offsets) == 9) & (self.site_counts() > 0))
        volumes = np.full(len(self), np.nan)
        with np.errstate(invalid="ignore", over="ignore"):
            lattices = values[offsets[rows, None] + np.arange(9)].reshape(-1, 3, 3)
            volumes[rows] = np.abs(np.linalg.det(lattices)) / self.site_counts()[rows]
        return volumes

    def defects(self) -> NDArray[np.object_]:
        """Return why each row is not a crystal structure; empty where it is one."""
        n_sites = self.site_counts()
        lattice, numbers, coords = (self._flat(name)[0] for name in STRUCTURE_COLUMNS)
        checks = {
            "it has no sites": n_sites == 0,
            f"it has more than {MAX_SITES:,} sites": n_sites > MAX_SITES,
            "the lattice is not 9 numbers": self._lengths("lattice") != 9,
            "frac_coords is not 3 numbers per site": self._lengths("frac_coords") != 3 * n_sites,
            "the lattice holds NaN or infinity": self._any("lattice", ~np.isfinite(lattice)),
            "a coordinate is NaN or infinite": self._any("frac_coords", ~np.isfinite(coords)),
            "a site is disordered or not an element": self._any(
                "numbers", (numbers < 1) | (numbers > LAST_ELEMENT)
            ),
            f"a lattice vector is longer than {MAX_LATTICE_LENGTH:,} Å": self._any(
                "lattice", np.abs(lattice) > MAX_LATTICE_LENGTH
            ),
            COLLAPSED_LATTICE: self.volumes_per_site() < MIN_VOLUME_PER_SITE,
        }
        reasons = np.full(len(self), "", dtype=object)
        for reason, failed in reversed(checks.items()):
            reasons[failed] = reason
        for row, error in self._read_errors().items():
            reasons[row] = error
        return reasons

    def mean_over_sites(self, by_number: Floats) -> Floats:
        """Average, over each row's sites, a value given for each atomic number; 0 for a row with none."""
        counts = self.site_counts()
        values = by_number.take(self._flat("numbers")[0], mode="clip")
        return np.bincount(np.repeat(np.arange(len(self)), counts), values, len(self)) / np.maximum(counts, 1)

    def elements(self) -> list[str]:
        """Return the symbols of the elements present. Every row must be free of `defects`."""
        return [SYMBOLS[number] for number in np.unique(self._flat("numbers")[0])]

    def compositions(self) -> list[str]:
        """Return each row's reduced formula with its elements in alphabetical order, such as ``O2Si``."""
        if not self.has_structures:
            given = (
                self.table["formula"].to_pylist()
                if "formula" in self.table.column_names
                else [None] * len(self)
            )
            return list(map(cache(_reduced), given))
        alphabet = np.argsort(SYMBOLS)
        numbers, _ = self._flat("numbers")
        letters = np.argsort(alphabet)[np.where((numbers < 1) | (numbers > LAST_ELEMENT), 0, numbers)]
        owners = np.repeat(np.arange(len(self)), self.site_counts())
        pairs, counts = np.unique(owners * len(SYMBOLS) + letters, return_counts=True)
        owners, letters = np.divmod(pairs, len(SYMBOLS))
        units = np.zeros(len(self), np.int64)
        np.gcd.at(units, owners, counts)
        formulas = [""] * len(self)
        terms = owners.tolist(), alphabet[letters].tolist(), (counts // units[owners]).tolist()
        for row, number, count in zip(*terms, strict=True):
            formulas[row] += SYMBOLS[number] if count == 1 else f"{SYMBOLS[number]}{count}"
        return formulas

    def _read_errors(self) -> dict[int, str]:
        errors = self.table[READ_ERROR].to_pylist() if READ_ERROR in self.table.column_names else []
        return {row: error for row, error in enumerate(errors) if error}

    def _lengths(self, column: str) -> Ints:
        return np.asarray(pc.list_value_length(self.table[column]), dtype=np.int64)

    def _flat(self, column: str) -> tuple[NDArray[Any], Ints]:
        values = pc.list_flatten(self.table[column]).to_numpy()
        return values, np.concatenate([[0], np.cumsum(self._lengths(column))])

    def _any(self, column: str, flags: Mask) -> Mask:
        """Mark the rows that own a flagged value of a flattened column."""
        marked = np.zeros(len(self), bool)
        marked[np.searchsorted(np.cumsum(self._lengths(column)), np.flatnonzero(flags), side="right")] = True
        return marked


def site_cost(n_sites: ArrayLike) -> Floats:
    """Return the estimated cost of a DFT calculation: the number of sites, cubed."""
    return np.asarray(np.power(n_sites, 3.0))


def element_fractions(compositions: Iterable[str]) -> Floats:
    """Return the share of each of `SYMBOLS` in each of `Materials.compositions`."""
    distinct: dict[str, int] = {}
    rows = [distinct.setdefault(composition, len(distinct)) for composition in compositions]
    amounts = np.zeros((len(distinct), len(SYMBOLS)), np.float32)
    numbers = {symbol: n for n, symbol in enumerate(SYMBOLS)}
    for row, composition in enumerate(distinct):
        for symbol, count in re.findall(r"([A-Z][a-z]*)([\d.]*)", composition):
            amounts[row, numbers.get(symbol, 0)] = float(count or 1)
    fractions: Floats = (amounts / np.maximum(amounts.sum(axis=1, keepdims=True), 1e-9))[rows]
    return fractions


def holds_any(fractions: Floats, elements: Mask) -> Mask:
    """Mark the rows of `element_fractions` with any of the marked elements."""
    return np.asarray(fractions[:, elements].any(axis=1))


def element_symbols(names: str | Iterable[str]) -> list[str]:
    """Return the symbols that some names, or one text with commas, spell in any letter case."""
    words = names.split(",") if isinstance(names, str) else names
    symbols = sorted({word.strip().capitalize() for word in words} - {""})
    if others := [symbol for symbol in symbols if symbol not in SYMBOLS[1:]]:
        raise InputError(f"{others[0]!r} is not the symbol of an element")
    return symbols


def dropped_table(ids: ArrayLike, reasons: ArrayLike) -> pa.Table:
    """Return the ``material_id`` and ``reason`` of the materials whose reason is not empty."""
    table = pa.table({"material_id": pa.array(ids, pa.string()), "reason": pa.array(reasons, pa.string())})
    return table.filter(pc.not_equal(table["reason"], ""))


def _reduced(formula: str | None) -> str:
    from pymatgen.core import Composition

    try:
        amounts = Composition(formula or "").get_el_amt_dict()
    except ValueError:
        return ""
    unit = math.gcd(*map(round, amounts.values())) or 1
    return "".join(name + f"{amounts[name] / unit:g}" * (amounts[name] != unit) for name in sorted(amounts))
