"""Instance-based uncertainty for boosted trees (Brophy and Lowd, NeurIPS 2022)."""

from collections.abc import Callable

import numpy as np

from al_workflows.arrays import Floats, Ints
from al_workflows.parallel import kernel, slices, thread_map
from al_workflows.selection.ranking import Pool


@kernel
def _affinities(candidate_leaves: Ints, leaves_by_tree: Ints) -> Ints:
    """Count the trees in which each candidate shares a leaf with each training row.

    Boosted trees are shallow and their leaves large, so a dense, vectorized comparison beats leaf lists.
    """
    n_trees, n_rows = leaves_by_tree.shape
    shared = np.zeros((len(candidate_leaves), n_rows), np.int32)
    for first in range(0, n_rows, 2048):
        for tree in range(n_trees):
            leaves = leaves_by_tree[tree, first : first + 2048]
            for candidate in range(len(candidate_leaves)):
                leaf = candidate_leaves[candidate, tree]
                counts = shared[candidate, first : first + 2048]
                for row in range(len(leaves)):
                    counts[row] += leaves[row] == leaf
    return shared


def ibug_variance(
    find_leaves: Callable[[Floats], Floats], labelled: Pool, candidates: Floats, *, k: int
) -> Floats:
    """Return the label variance of the ``k`` training rows that share most leaves with each candidate.

    ``find_leaves`` maps features to leaf numbers, shape (rows, trees). Of equally near rows the later win.
    """

    def leaves_of(features: Floats) -> Ints:
        return find_leaves(features).reshape(len(features), -1).astype(np.int32)

    leaves_by_tree = np.ascontiguousarray(leaves_of(np.asarray(labelled.features)).T)
    n_rows = len(labelled.labels)

    def variance(leaves: Ints) -> Floats:
        nearness = _affinities(leaves, leaves_by_tree) * np.int64(n_rows) + np.arange(n_rows)
        nearest = np.sort(np.argpartition(nearness, -k, axis=1)[:, -k:], axis=1)
        variances: Floats = labelled.labels[nearest].var(axis=1)
        return variances

    variances = []
    for block in slices(len(candidates), 16_384):
        leaves = leaves_of(candidates[block])
        variances += thread_map(variance, [leaves[part] for part in slices(len(leaves), 16)])
    return np.concatenate(variances)
