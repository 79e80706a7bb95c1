"""Neighbourhoods of bounded size, which keep kernel methods linear in the number of materials."""

from typing import NamedTuple

import numpy as np

from al_workflows.arrays import Floats, Ints
from al_workflows.models.metric import distances

_ANCHORS = 16


class Cuts(NamedTuple):
    """A complete binary tree of planes: node ``k`` has the children ``2k + 1`` and ``2k + 2``."""

    normals: Floats
    offsets: Floats

    def route(self, points: Floats) -> list[Ints]:
        """Return the rows of ``points`` that fall in each block."""
        nodes = [np.arange(len(points))]
        for node, (normal, offset) in enumerate(zip(self.normals, self.offsets, strict=True)):
            beyond = points[nodes[node]] @ normal > offset
            nodes += [nodes[node][~beyond], nodes[node][beyond]]
        return nodes[len(self.offsets) :]


def partition(points: Floats, *, size: int) -> tuple[list[Ints], Cuts]:
    """Halve the points across their widest direction until no block has more than ``size``."""
    n_cuts = 2 ** max(0, int(np.ceil(np.log2(len(points) / size)))) - 1
    cuts = Cuts(np.empty((n_cuts, points.shape[1]), np.float32), np.empty(n_cuts, np.float32))
    nodes = [np.arange(len(points))]
    for node in range(n_cuts):
        rows = nodes[node]
        sample = points[rows[:: max(1, len(rows) // 1000)]]
        cuts.normals[node] = np.linalg.eigh(np.atleast_2d(np.cov(sample.T)))[1][:, -1]
        heights = points[rows] @ cuts.normals[node]
        lower, upper = np.array_split(np.argsort(heights, kind="stable"), 2)
        cuts.offsets[node] = heights[lower[-1]]
        nodes += [np.sort(rows[lower]), np.sort(rows[upper])]
    return nodes[n_cuts:], cuts


def nearest_rows(points: Floats, block: Floats, *, n: int, including: Ints | None = None) -> Ints:
    """Return the ``n`` rows of ``points`` nearest to a block, judged from a few of its members."""
    if len(points) <= n:
        return np.arange(len(points))
    anchors = block[:: max(1, len(block) // _ANCHORS)]
    apart = distances(points, anchors).min(axis=1)
    if including is not None:
        apart[including] = -1
    return np.sort(np.argpartition(apart, n)[:n])
