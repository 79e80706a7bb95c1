"""A short list for pymatgen's matcher, which takes up to a tenth of a second for a pair of structures."""

from collections.abc import Callable, Iterable

import numpy as np
from pymatgen.core import Structure

from al_workflows.arrays import Floats

# Lengths are in cube roots of the volume per site.
_SHELLS, _WIDTH, _REACH = np.linspace(0.6, 2.4, 10), 0.15, 3.0
_FEW, _TIE = 3, 1e-3


def fingerprint(structure: Structure) -> Floats:
    """Return, for each element, the mean and spread of its sites' numbers of like and unlike neighbours.

    They are counted in soft shells, and do not depend on the cell's choice or scale.
    """
    unit = np.cbrt(structure.volume / len(structure))
    centres, neighbours, _, lengths = structure.get_neighbor_list(_REACH * unit)
    numbers = np.array(structure.atomic_numbers)
    shares = np.exp(-0.5 * ((lengths[:, None] / unit - _SHELLS) / _WIDTH) ** 2) / _SHELLS**2
    counts = np.zeros((len(numbers), 2, len(_SHELLS)))
    np.add.at(counts, (centres, (numbers[centres] == numbers[neighbours]).astype(int)), shares)
    by_element = [counts[numbers == number] for number in np.unique(numbers)]
    return np.array([np.ravel([own.mean(axis=0), own.std(axis=0)]) for own in by_element])


class Lookalikes[Item]:
    """Structures of one formula, each with an item. If ``anonymous``, their elements may differ."""

    def __init__(self, *, anonymous: bool = False) -> None:
        self._anonymous = anonymous
        self._entries: list[tuple[Callable[[], Structure], Item]] = []
        self._rows: list[Floats] = []  # filled late, as most formulas are never asked about

    def add(self, build: Callable[[], Structure], item: Item) -> None:
        """Remember a structure by a function that builds it, which can take far less memory."""
        self._entries.append((build, item))

    def nearest(self, structure: Structure, *, within: float = np.inf) -> Iterable[tuple[Structure, Item]]:
        """Return the few nearest structures and all that tie, the nearest first.

        ``within`` limits the distance, as a share of this structure's fingerprint.
        """
        if not self._entries:
            return []
        self._rows += [self._measure(build()) for build, _ in self._entries[len(self._rows) :]]
        own = self._measure(structure)
        apart = np.linalg.norm(np.array(self._rows) - own, axis=1) / np.linalg.norm(own)
        order = np.argsort(apart, kind="stable")[: max(_FEW, np.sum(apart < apart.min() + _TIE))]
        near = (self._entries[place] for place in order if apart[place] <= within)
        return ((build(), item) for build, item in near)

    def _measure(self, structure: Structure) -> Floats:
        by_element = fingerprint(structure)
        return np.ravel(np.sort(by_element, axis=0) if self._anonymous else by_element)
