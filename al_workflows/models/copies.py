"""Rows that are one material under several ids. A row is not held out while its copy is learned from."""

import numpy as np

from al_workflows.arrays import Floats, Ints, row_hashes
from al_workflows.parallel import one_blas_thread, usable_cores

_NEAR = 0.012  # standard deviations, as the root mean square over the features
_DIMENSIONS, _NEIGHBOURS = 16, 8
_LARGEST_SHARE = 1 / 8


def feature_spread(*matrices: Floats) -> Floats:
    """Return each feature's standard deviation in a sample, but no less than a hundredth of its size."""
    sample = np.vstack([rows[:: max(1, len(rows) // 2000)] for rows in matrices])
    sample = sample[np.isfinite(sample).all(axis=1)]  # a structure that failed has NaN
    spread: Floats = np.maximum(sample.std(axis=0, dtype=float), 0.01 * np.abs(sample).max(axis=0) + 1e-6)
    return spread


def project(features: Floats, spread: Floats) -> Floats:
    """Return points that a tree can search. To a fifth, their distances are root mean squares in spreads."""
    shape = features.shape[1], _DIMENSIONS
    projection = np.random.default_rng(0).normal(0, np.prod(shape) ** -0.5, shape) / spread[:, None]
    with one_blas_thread():
        points: Floats = features @ projection.astype(np.float32)
    return points


def find_chains(points: Floats, step: float) -> Ints:
    """Number the chains of points whose steps are shorter than ``step``."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    _, distinct, own = np.unique(row_hashes(points), return_index=True, return_inverse=True)
    points = points[distinct]
    _, nearest = KDTree(points).query(points, _NEIGHBOURS, distance_upper_bound=step, workers=usable_cores())
    rows, places = np.nonzero(nearest < len(points))
    links = coo_array((np.ones(len(rows), bool), (rows, nearest[rows, places])), (len(points),) * 2)
    chains: Ints = connected_components(links, directed=False)[1][own]
    return chains


def find_originals(features: Floats) -> Ints:
    """Return, for each row, the first row of its chain of near copies.

    A chain that would fill a fold is the data's own density, so each of its rows stands for itself.
    """
    chains = find_chains(project(features, feature_spread(features)), _NEAR)
    _, firsts, sizes = np.unique(chains, return_index=True, return_counts=True)
    return np.where(sizes[chains] <= _LARGEST_SHARE * len(chains), firsts[chains], np.arange(len(chains)))


def shuffled_places(originals: Ints, rng: np.random.Generator) -> Ints:
    """Return each row's place in a random order that keeps the copies of an original side by side."""
    distinct, chains = np.unique(originals, return_inverse=True)
    return np.argsort(np.argsort(rng.permutation(len(distinct))[chains], kind="stable"))
