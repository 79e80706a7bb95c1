"""A crystal graph with its equivalent parts merged, as one byte string. This needs only NumPy."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

ATOM = np.dtype([("number", "<u2"), ("count", "<u2")])
BOND = np.dtype(
    [("source", "<u2"), ("target", "<u2"), ("weight", "<u2"), ("n_angles", "<u2"), ("length", "<f4")]
)
ANGLE = np.dtype([("source", "<u2"), ("weight", "<u2"), ("cosine", "<f4")])
MAX_BONDS = 2**16 - 1


class Graph(NamedTuple):
    """One record for each kind of atom, directed bond and angle.

    A bond's ``weight`` is how many of its kind arrive at one ``target`` atom. Each bond owns the next
    ``n_angles`` angles, in which ``weight`` bonds of the kind ``source`` lead to it.
    """

    atoms: NDArray[Any]
    bonds: NDArray[Any]
    angles: NDArray[Any]

    def scaled(self, factor: float) -> Self:
        """Return the graph of the same structure with all lengths multiplied."""
        bonds = self.bonds.copy()
        bonds["length"] *= factor
        return self._replace(bonds=bonds)

    def pack(self) -> bytes:
        """Return the three lengths as 32-bit integers, followed by the records."""
        return b"".join(
            [
                np.array([len(part) for part in self], "<u4").tobytes(),
                *(part.view(np.uint8).data for part in self),
            ]
        )

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        """Undo `pack`, without copying."""
        parts, offset = [], 12
        for kind, count in zip((ATOM, BOND, ANGLE), np.frombuffer(packed, "<u4", 3).tolist(), strict=True):
            parts.append(np.frombuffer(packed, kind, count, offset))
            offset += parts[-1].nbytes
        return cls(*parts)
