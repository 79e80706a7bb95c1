"""Extremely randomized trees (Geurts, Ernst and Wehenkel, 2006), grown until their leaves are pure.

A node tries all its offered features in one pass over its rows, so the work fits vector instructions.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from al_workflows.arrays import Floats, Ints
from al_workflows.parallel import kernel, thread_map

type _Places = NDArray[np.uint32]  # unsigned, which spares a check for negative ones


class _Scratch(NamedTuple):
    """Room for one node's work, with a column for each offered feature."""

    values: Floats
    """(rows, offered)"""
    cuts: Floats
    highest: Floats
    left_sums: Floats
    left_counts: Ints


@kernel
def _draw_cuts(
    X: Floats, rows: _Places, offered: _Places, scratch: _Scratch, rng: np.random.Generator
) -> None:
    """Copy the rows' values, and draw each feature's cut evenly from its range among them."""
    values, cuts, highest, _, _ = scratch
    for place in range(len(rows)):
        for column in range(len(offered)):
            values[place, column] = X[rows[place], offered[column]]
    for column in range(len(offered)):
        cuts[column] = highest[column] = values[0, column]
    for place in range(1, len(rows)):
        for column in range(len(offered)):
            value, low, high = values[place, column], cuts[column], highest[column]
            cuts[column], highest[column] = value if value < low else low, value if value > high else high
    for column in range(len(offered)):
        cut = np.float32(cuts[column] + rng.random() * (np.float64(highest[column]) - cuts[column]))
        cuts[column] = cut if cut < highest[column] else cuts[column]


@kernel
def _best_cut(y: Floats, rows: _Places, mean: float, n_offered: int, scratch: _Scratch) -> int:
    """Return the column whose cut most lowers the squared error, or -1 if none parts the rows."""
    values, cuts, _, left_sums, left_counts = scratch
    left_sums[:], left_counts[:] = 0, 0
    for place in range(len(rows)):
        excess = np.float32(y[rows[place]] - mean)
        for column in range(n_offered):
            is_left = values[place, column] <= cuts[column]
            left_sums[column] += excess if is_left else np.float32(0)
            left_counts[column] += is_left
    best, best_gain = -1, -1.0
    for column in range(n_offered):
        n_left = left_counts[column]
        gain = np.float64(left_sums[column]) ** 2 / (n_left * (len(rows) - n_left))
        if n_left < len(rows) and gain > best_gain:
            best, best_gain = column, gain
    return best


@kernel
def _part(rows: _Places, values: Floats, cut: float) -> int:
    """Move the rows whose values are at most the cut to the front, and return their number."""
    n_left = 0
    for place in range(len(rows)):
        rows[n_left], rows[place] = rows[place], rows[n_left]
        n_left += values[place] <= cut
    return n_left


@kernel
def _grow(
    X: Floats, y: Floats, order: _Places, features: _Places, scratch: _Scratch, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """Grow a tree depth first, which keeps a node's rows in the cache."""
    nodes, values = np.full((2 * len(y), 3), -1, np.int32), np.empty(2 * len(y))
    waiting, n_nodes, at_once = [(0, 0, len(y))], 1, len(scratch.cuts)
    while waiting:
        node, start, end = waiting.pop()
        rows, total, is_mixed = order[start:end], 0.0, False
        for row in rows:
            total += y[row]
            is_mixed |= y[row] != y[rows[0]]
        values[node] = total / len(rows)
        # More features are offered only if all so far are constant here.
        for first in range(0, len(features) * is_mixed, at_once):
            last = min(first + at_once, len(features))
            for place in range(first, last):
                other = place + int(rng.random() * (len(features) - place))
                features[place], features[other] = features[other], features[place]
            _draw_cuts(X, rows, features[first:last], scratch, rng)
            best = _best_cut(y, rows, values[node], last - first, scratch)
            if best >= 0:
                middle = start + _part(rows, scratch.values[:, best], scratch.cuts[best])
                nodes[node, 0], nodes[node, 1], nodes[node, 2] = features[first + best], n_nodes, n_nodes + 1
                values[node] = scratch.cuts[best]
                waiting.append((n_nodes + 1, middle, end))
                waiting.append((n_nodes, start, middle))
                n_nodes += 2
                break
    return nodes[:n_nodes], values[:n_nodes]


def grow_extra_trees(
    X: Floats, y: Floats, *, n_trees: int, n_offered: int, seed: int | None, threads: int
) -> list[tuple[Ints, Floats]]:
    """Return each tree's nodes and values, as `Forest` keeps them."""
    X, y = np.ascontiguousarray(X, np.float32), np.ascontiguousarray(y, float)

    def grow(rng: np.random.Generator) -> tuple[Ints, Floats]:
        cuts, highest, left_sums = np.empty((3, n_offered), np.float32)
        values, left_counts = np.empty((len(y), n_offered), np.float32), np.empty(n_offered, np.int32)
        order, features = (np.arange(size, dtype=np.uint32) for size in X.shape)
        return _grow(X, y, order, features, _Scratch(values, cuts, highest, left_sums, left_counts), rng)

    return thread_map(grow, np.random.default_rng(seed).spawn(n_trees), threads=threads)
