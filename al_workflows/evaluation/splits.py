"""The split of a release into the pool and the in-distribution test set."""

import re
from collections.abc import Sequence
from hashlib import blake2b
from typing import Literal

import numpy as np

from al_workflows.arrays import Mask

SplitKind = Literal["random", "composition", "chemsys"]


def split_groups(kind: SplitKind, *, ids: Sequence[str], compositions: Sequence[str]) -> Sequence[str]:
    """Name each material's group; a group stays on one side of the split."""
    if kind == "chemsys":
        return [re.sub(r"\d", "", composition) for composition in compositions]
    return compositions if kind == "composition" else ids


def hold_out(groups: Sequence[str], *, fraction: float, seed: int) -> Mask:
    """Mark whole groups, about ``fraction`` of the rows, as the test set.

    Groups are drawn by a hash of their names, so neither the row order nor any label plays a part.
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
