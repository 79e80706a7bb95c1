"""New candidates from known structures, by swapping their elements."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import permutations

from pymatgen.analysis.structure_matcher import StructureMatcher
from pymatgen.core import Structure

from al_workflows.dft.lookalikes import Lookalikes
from al_workflows.dft.symmetry import space_group
from al_workflows.errors import InputError
from al_workflows.features.elements import PROPERTIES, element_data

MAX_CANDIDATES = 1_000_000


class _Distinct:
    """Structures seen so far. Only lookalikes of one formula and space group need the slow comparison."""

    def __init__(self, *, anonymous: bool = False) -> None:
        self.seen: dict[object, Lookalikes[None]] = defaultdict(lambda: Lookalikes(anonymous=anonymous))

    def add(self, structure: Structure, kind: object, same: Callable[[Structure, Structure], object]) -> bool:
        if any(same(structure, other) for other, _ in self.seen[kind].nearest(structure)):
            return False
        self.seen[kind].add(structure.copy, None)
        return True


def substitute(
    structures: Iterable[tuple[str, Structure]],
    elements: Collection[str],
    *,
    keep: Collection[str] = (),
    known: Iterable[Structure] = (),
) -> Iterator[tuple[str, Structure]]:
    """Yield each new structure, with its parent's id, that puts ``elements`` on all sites but ``keep``'s.

    None is a copy of a ``known`` structure or of another. A new cell's volume is its parent's,
    scaled by the volumes of the elements' own crystals.
    """
    matcher = StructureMatcher()
    prototypes = _Distinct(anonymous=True)
    made = _Distinct()
    palette, parents = sorted({*elements} - {*keep}), []

    def same_prototype(one: Structure, other: Structure) -> bool:
        mappings = matcher.get_all_anonymous_mappings(one, other) or ()
        return any(
            all(a == b or not {a.symbol, b.symbol} & {*keep} for a, b in pairs.items()) for pairs in mappings
        )

    for structure in known:
        made.seen[structure.reduced_formula, space_group(structure)].add(structure.copy, None)
    for name, structure in structures:
        swapped = sorted({*structure.symbol_set} - {*keep})
        if not 0 < len(swapped) <= len(palette):
            continue
        symmetry = space_group(structure)
        if prototypes.add(structure, (structure.composition.anonymized_formula, symmetry), same_prototype):
            parents.append((name, structure, swapped, symmetry))
    if (count := sum(math.perm(len(palette), len(swapped)) for _, _, swapped, _ in parents)) > MAX_CANDIDATES:
        raise InputError(f"that would make {count:,} candidates; the limit is {MAX_CANDIDATES:,}")

    volumes = element_data().properties[:, PROPERTIES.index("GSvolume_pa")]
    for name, parent, swapped, symmetry in parents:
        for chosen in permutations(palette, len(swapped)):
            child = parent.copy().replace_species(dict(zip(swapped, chosen, strict=True)))
            growth = volumes[list(child.atomic_numbers)].sum() / volumes[list(parent.atomic_numbers)].sum()
            scaled = child.scale_lattice(parent.volume * float(growth))
            if made.add(scaled, (child.reduced_formula, symmetry), matcher.fit):
                yield name, child
