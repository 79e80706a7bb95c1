"""The split of a release into the pool, the in-distribution test set and the new materials."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Literal, NamedTuple, get_args

import numpy as np
from monty.json import MSONable
from numpy.typing import NDArray

from al_workflows.arrays import Floats, Ints, Mask
from al_workflows.errors import InputError, require_known, require_number

Grouping = Literal["random", "copies", "composition", "chemsys"]
MAX_E_FORM = 5.0  # eV/atom, the paper's filter


class Partition(NamedTuple):
    """Ascending row numbers of each part."""

    pool: Ints
    id_test: Ints
    ood_test: Ints
    reasons: NDArray[np.object_]
    """Why each row is in no part; empty where it is in one."""


@dataclass(frozen=True)
class Split(MSONable):
    """How a release is divided."""

    grouping: Grouping = "random"
    """What stays together on one side: nothing, copies, polymorphs, or whole chemical systems."""
    test_fraction: float = 0.1
    max_e_form: float | None = MAX_E_FORM
    """Materials with a higher formation energy are dropped, whatever the target."""
    new_in_pool: bool = False
    """Let the new materials join the pool, but for a ``test_fraction`` of them that is the OOD set."""

    def __post_init__(self) -> None:
        require_known("split", [self.grouping], get_args(Grouping))
        if not 0 <= self.test_fraction < 1:
            raise InputError(f"test_fraction must be from 0 to below 1, not {self.test_fraction}")
        if self.max_e_form is not None:
            require_number("max_e_form", self.max_e_form)

    def groups(self, ids: NDArray[np.object_], compositions: NDArray[np.object_]) -> list[str]:
        """Name each material's group. For ``copies``, the ids must be those of the originals."""
        if self.grouping == "chemsys":
            return [re.sub(r"\d", "", composition) for composition in compositions]
        return list(compositions if self.grouping == "composition" else ids)

    def apply(
        self,
        *,
        ids: NDArray[np.object_],
        compositions: NDArray[np.object_],
        is_old: Mask,
        e_form: Floats,
        reasons: NDArray[np.object_],
        seed: int,
    ) -> Partition:
        """Divide the rows that have no reason to be dropped.

        The energy filter comes after the draw, so that no test label can move a material into the pool.
        """
        in_test = np.zeros(len(ids), bool)
        for release in (is_old, ~is_old):
            rows = np.flatnonzero(release & (reasons == ""))
            groups = self.groups(ids[rows], compositions[rows])
            in_test[rows] = hold_out(groups, fraction=self.test_fraction, seed=seed)
        in_pool = ~in_test & (is_old | self.new_in_pool)
        if self.new_in_pool and self.grouping != "random":
            names = np.array(self.groups(ids, compositions))
            in_test |= np.isin(names, names[in_test])
            in_pool &= ~in_test

        reasons = reasons.copy()
        if self.max_e_form is not None:
            too_high = (reasons == "") & (e_form > self.max_e_form)
            reasons[too_high] = f"its e_form is above {self.max_e_form:g} eV/atom"
        kept = reasons == ""
        pool, id_test, ood_test = (
            np.flatnonzero(kept & part) for part in (in_pool, is_old & ~in_pool, ~is_old & ~in_pool)
        )
        return Partition(pool, id_test, ood_test, reasons)


def hold_out(groups: Sequence[str], *, fraction: float, seed: int) -> Mask:
    """Mark whole groups, about ``fraction`` of the rows, as the test set.

    Groups are drawn by a hash of their names, so the row order plays no part.
    """
    digests = b"".join(blake2b(f"{seed} {group}".encode(), digest_size=8).digest() for group in groups)
    _, group_of_row, sizes = np.unique(np.frombuffer(digests, "<u8"), return_inverse=True, return_counts=True)
    room = round(fraction * len(groups))
    held = np.zeros(len(sizes), bool)
    for group, size in enumerate(sizes.tolist()):
        if size <= room:
            held[group] = True
            room -= size
    return held[group_of_row]
