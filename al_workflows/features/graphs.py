"""The paper's crystal graphs: bonds to the 12 nearest neighbours, and every angle between two bonds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from al_workflows.features import bonds
from al_workflows.features.neighbours import FAILURES
from al_workflows.features.packed_graph import ANGLE, ATOM, BOND, MAX_BONDS, Graph
from al_workflows.features.parts import Featurizer, Part

_MAX_ANGLES = 2**24  # before merging


def method_name() -> str:
    """Name this version of the graphs."""
    return "graphs-v1"


def _build(part: Part) -> tuple[NDArray[Any], list[str]]:
    crystals = part.crystals
    graphs = np.empty(len(crystals.lattices), object)
    reasons = [""] * len(crystals.lattices)
    occupied, bounds = bonds.scratch(), crystals.offsets.tolist()
    for row, sites in enumerate(map(slice, bounds, bounds[1:], strict=False)):
        status, starts, far, vectors = bonds.find_bonds(crystals.lattices[row], crystals.frac_coords[sites])
        degrees = starts[1:] - starts[:-1]
        if status or degrees @ degrees > _MAX_ANGLES:
            reasons[row] = FAILURES.get(status, f"its graph has more than {_MAX_ANGLES:,} angles")
            continue
        room = np.empty(len(degrees), ATOM), np.empty(len(far), BOND), np.empty(degrees @ degrees, ANGLE)
        lengths = bonds.merge_equivalents(crystals.numbers[sites], starts, far, vectors, *room, occupied)
        graphs[row] = Graph(*(table[:length] for table, length in zip(room, lengths, strict=True))).pack()
        if lengths[1] > MAX_BONDS:
            reasons[row] = f"its graph has more than {MAX_BONDS:,} distinct bonds"
    return graphs, reasons


FEATURIZER = Featurizer(("graph",), np.array(b"", object), _build)
