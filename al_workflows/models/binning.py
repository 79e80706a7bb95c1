"""Features as the numbers of their bins, which trees are grown on."""

from typing import NamedTuple

import numpy as np

from al_workflows.arrays import Bytes, Floats
from al_workflows.parallel import kernel, slices, thread_map

_COLUMNS_AT_ONCE = 16  # a cache line


class Binned(NamedTuple):
    """A value is in bin ``k`` or a lower one if it is below edge ``k``."""

    columns: Bytes
    """(features, rows)"""
    edges: Floats
    """(features, bins)"""


@kernel
def _bin_column(values: Floats, ordered: Floats, edges: Floats, bins: Bytes) -> None:
    """Give each bin an equal share of the rows that are left, or each value its own bin if they suffice."""
    changes_left = start = n_edges = 0
    for row in range(1, len(ordered)):
        changes_left += ordered[row] != ordered[row - 1]
    for row in range(1, len(ordered)):
        if ordered[row] != ordered[row - 1]:
            bins_left = len(edges) - n_edges
            if changes_left < bins_left or (row - start) * bins_left >= len(ordered) - start:
                edges[n_edges] = ordered[row]
                start, n_edges = row, n_edges + 1
            changes_left -= 1
    for edge in edges[:n_edges]:
        for row in range(len(values)):
            bins[row] += values[row] >= edge


def bin_features(features: Floats, *, max_bin: int, threads: int = 1) -> Binned:
    """Cut each of some finite features into at most ``max_bin`` bins."""
    n_rows, width = features.shape
    binned = Binned(np.zeros((width, n_rows), np.uint8), np.zeros((width, max_bin), np.float32))

    def bin_block(block: slice) -> None:
        columns = features[:, block].astype(np.float32).T.copy()
        for values, edges, bins in zip(columns, binned.edges[block], binned.columns[block], strict=True):
            _bin_column(values, np.sort(values), edges, bins)

    thread_map(bin_block, slices(width, _COLUMNS_AT_ONCE), threads=threads)
    return binned
