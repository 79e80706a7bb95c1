"""Kernels that add a level to a tree, from histograms of its rows' errors.

A *sum* holds errors, as whole numbers, above a count of rows in its low 32 bits. One addition then serves
both, and is exact in any order. A row's *slot* is the place of its node in the level.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from al_workflows.arrays import Bytes, Floats, Ints
from al_workflows.parallel import kernel

MAX_DEPTH = 7  # so that a byte numbers the nodes
COUNT_BITS = 2**32 - 1
NODE = np.dtype(
    [("left", "u1"), ("last_bin", "u1"), ("feature", "u4"), ("gain", "f4"), ("sum", "i8"), ("weight", "f8")],
    align=True,
)
type Nodes = NDArray[np.void]

_PAIRS = 2**MAX_DEPTH  # of a feature and a node, whose histograms lie side by side
_PITCH = _PAIRS + 8  # a power of two would crowd the bins into a few sets of the cache
_LEAST_GAIN = 1e-6  # XGBoost's


class Placed(NamedTuple):
    """The rows that a tree learns from: their bins, and each one's node, slot and sum."""

    columns: Bytes
    places: Bytes
    slots: Bytes
    sums: Ints


def unsplit_trees(count: int, depth: int) -> Nodes:
    """Return room for trees. A leaf sends every row left, to itself; a right child follows the left one."""
    trees = np.zeros((count, 2 ** (depth + 1) - 1), NODE)
    trees["left"], trees["last_bin"] = range(trees.shape[1]), 255
    return trees


@kernel
def _fill(histograms: Ints, apart: int, one: Bytes, other: Bytes, slots: Bytes, sums: Ints) -> None:
    """Fill the histograms of two features in one pass. Unsigned indices spare a check for negative ones."""
    for row in range(len(sums)):
        slot, own = np.uint64(slots[row]), sums[row]
        histograms[np.uint64(one[row]) * np.uint64(_PITCH) + slot] += own
        histograms[np.uint64(other[row]) * np.uint64(_PITCH) + slot + np.uint64(apart)] += own


@kernel
def _scan(
    histograms: Ints, totals: Ints, l1: np.float32, l2: np.float32, scores: Floats, last_bins: Ints
) -> None:
    """Find each pair's best cut and its score, and empty its histogram."""
    halves, zero = np.zeros((4, _PAIRS), np.int32), np.float32(0)
    left, n_left, whole, n_whole = halves[0], halves[1], halves[2], halves[3]
    for pair in range(len(totals)):
        whole[pair], n_whole[pair] = totals[pair] >> 32, totals[pair] & COUNT_BITS
    for last_bin in range(len(histograms)):
        histogram = histograms[last_bin]
        for pair in range(len(totals)):
            left[pair] += histogram[pair] >> 32
            n_left[pair] += histogram[pair] & COUNT_BITS
            histogram[pair] = 0
        for pair in range(len(totals)):  # all in 32 bits, for the most vector lanes
            a, n_a = np.float32(left[pair]), np.float32(n_left[pair])
            b, n_b = np.float32(whole[pair]) - a, np.float32(n_whole[pair]) - n_a
            a, b = max(abs(a) - l1, zero), max(abs(b) - l1, zero)
            score = (a * a * (n_b + l2) + b * b * (n_a + l2)) / ((n_a + l2) * (n_b + l2))
            is_better = (score > scores[pair]) & (n_a * n_b > zero)
            scores[pair] = score if is_better else scores[pair]
            last_bins[pair] = np.int32(last_bin) if is_better else last_bins[pair]


@kernel
def find_cuts(
    features: Ints, rows: Placed, n_bins: int, level: Nodes, penalties: tuple[float, float]
) -> tuple[Floats, Ints]:
    """Return the score and the last left bin of the best cut, for each feature and then each node."""
    columns, _, slots, sums = rows
    width = len(level)
    at_once = _PAIRS // width // 2 * 2
    scores, last_bins = np.zeros(len(features) * width, np.float32), np.zeros(len(features) * width, np.int32)
    histograms, totals = np.zeros((n_bins, _PITCH), np.int64), np.empty(at_once * width, np.int64)
    for pair in range(len(totals)):
        totals[pair] = level[pair % width]["sum"]
    for first in range(0, len(features), at_once):
        own = features[first : first + at_once]
        for place in range(0, len(own), 2):  # an odd last feature is filled twice, and read once
            one, other = columns[own[place]], columns[own[min(place + 1, len(own) - 1)]]
            _fill(histograms.ravel()[place * width :], width, one, other, slots, sums)
        l1, l2, start = np.float32(penalties[0]), np.float32(penalties[1]), first * width
        _scan(histograms, totals[: len(own) * width], l1, l2, scores[start:], last_bins[start:])
    return scores, last_bins


@kernel
def split(
    level: Nodes,
    end: int,
    features: Ints,
    scores: Floats,
    last_bins: Ints,
    penalties: tuple[float, float],
    unit: float,
) -> int:
    """Give children, numbered from ``end``, to the nodes that gain by a cut. Return the tree's new size."""
    for slot in range(len(level)):
        node, best = level[slot], slot
        for pair in range(slot, len(scores), len(level)):
            best = pair if scores[pair] > scores[best] else best
        pull, count = max(abs(node["sum"] >> 32) - penalties[0], 0), node["sum"] & COUNT_BITS
        gain = (scores[best] - pull * pull / (count + penalties[1])) * unit * unit
        if gain > _LEAST_GAIN:
            node["left"], node["feature"] = end, features[best // len(level)]
            node["last_bin"], node["gain"] = last_bins[best], gain
            end += 2
    return end


@kernel
def descend(rows: Placed, tree: Nodes, first: int) -> None:
    """Move the rows to the level that begins with node ``first``. A row in a leaf counts no more."""
    columns, places, slots, sums = rows
    for row in range(len(sums)):  # three loops are twice as fast as one
        node = tree[places[row]]
        places[row] = node["left"] + (columns[node["feature"], row] > node["last_bin"])
    for row in range(len(sums)):
        sums[row] *= places[row] >= first
        slots[row] = max(places[row] - first, 0)
    for row in range(len(sums)):
        tree[places[row]]["sum"] += sums[row]
