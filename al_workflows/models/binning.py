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
    """(features, bins) with infinity where a feature needs no more."""


@kernel
def _find_edges(ordered: Floats, edges: Floats) -> None:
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


@kernel
def _fill_bins(columns: Floats, edges: Floats, bins: Bytes) -> None:
    """Count the edges that each value is not below. So NaN is in the last bin."""
    counts = np.empty(columns.shape[1], np.int32)  # as wide as a value, for the most vector lanes
    for feature in range(len(columns)):  # iterating would hide that a row is contiguous
        values, counts[:] = columns[feature], 0
        for edge in edges[feature]:
            if edge < np.inf:
                for row in range(len(values)):
                    counts[row] += not values[row] < edge
        for row in range(len(values)):
            bins[feature, row] = counts[row]


def _as_columns(features: Floats) -> Floats:
    return features.astype(np.float32).T.copy()


def bins_of(features: Floats, edges: Floats) -> Bytes:
    """Return the bins of other rows, shape (features, rows)."""
    if features.shape[1:] != edges.shape[:1]:
        raise ValueError(f"expected rows of {len(edges)} features, not the shape {features.shape}")
    bins = np.empty(features.T.shape, np.uint8)
    _fill_bins(_as_columns(features), edges, bins)
    return bins


def bin_features(features: Floats, *, max_bin: int, threads: int = 1) -> Binned:
    """Cut each of some finite features into at most ``max_bin`` bins."""
    n_rows, width = features.shape
    binned = Binned(np.empty((width, n_rows), np.uint8), np.full((width, max_bin), np.inf, np.float32))

    def bin_block(block: slice) -> None:
        columns = _as_columns(features[:, block])
        for values, edges in zip(columns, binned.edges[block], strict=True):
            _find_edges(np.sort(values), edges)
        _fill_bins(columns, binned.edges[block], binned.columns[block])

    thread_map(bin_block, slices(width, _COLUMNS_AT_ONCE), threads=threads)
    return binned
