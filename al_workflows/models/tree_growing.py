"""The trees of XGBoost's ``hist`` method, grown from only the features that each level may use.

XGBoost makes histograms of all features at each node, which is most of its time on a few thousand rows.
"""

import math
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from al_workflows.arrays import Floats, Ints, Mask
from al_workflows.models.binning import bin_features
from al_workflows.models.histograms import (
    COUNT_BITS,
    MAX_DEPTH,
    Nodes,
    Placed,
    descend,
    find_cuts,
    split,
    unsplit_trees,
)
from al_workflows.parallel import kernel, slices

_MAX_BINS = 64  # more would not fit the cache
_ROWS_PER_CALL = 200_000  # over all its trees; an interrupt waits for the call


class Growth(NamedTuple):
    """The parameters of ``XGBRegressor`` that these trees follow."""

    n_estimators: int
    learning_rate: float
    max_bin: int
    reg_alpha: float
    reg_lambda: float
    subsample: float
    colsample_bytree: float
    colsample_bylevel: float
    max_depth: int = 6

    @classmethod
    def of(cls, params: dict[str, Any]) -> Self | None:
        """Return None if these parameters ask for anything that only XGBoost does."""
        own = {name: value for name, value in params.items() if name not in ("n_jobs", "random_state")}
        if (own.pop("tree_method", "hist"), own.pop("num_parallel_tree", 1)) != ("hist", 1):
            return None
        own = cls._field_defaults | own
        if own.keys() != {*cls._fields} or not all(isinstance(value, int | float) for value in own.values()):
            return None
        growth = cls(**own)
        return growth if 0 < growth.max_depth <= MAX_DEPTH and growth.max_bin <= _MAX_BINS else None


class Grown(NamedTuple):
    """A booster's trees, and the edges of the bins that they cut at."""

    trees: Nodes
    """(trees, nodes) with unused nodes last."""
    edges: Floats
    """(features, bins)"""


def grow(growth: Growth, features: Floats, errors: Floats, *, seed: int, threads: int) -> Grown:
    """Fit trees to the errors of a constant prediction, on finite features."""
    n_rows, width = features.shape
    columns, edges = bin_features(features, max_bin=growth.max_bin, threads=threads)
    rows = Placed(columns, np.empty(n_rows, np.uint8), np.empty(n_rows, np.uint8), np.empty(n_rows, np.int64))
    errors = errors.astype(float)
    trees = unsplit_trees(growth.n_estimators, growth.max_depth)
    rates = float(growth.learning_rate), float(growth.reg_alpha), float(growth.reg_lambda)
    # The same seed offers the same features whatever the rows, so held-out fits err like the final one.
    for_rows, for_features = np.random.default_rng(seed).spawn(2)
    with ThreadPoolExecutor(threads) as helpers:
        shared = partial(_find_cuts_together, helpers, threads) if threads > 1 else None
        for batch in slices(len(trees), math.ceil(_ROWS_PER_CALL / n_rows)):
            drawn = for_rows.random((len(trees[batch]), n_rows), np.float32) < growth.subsample
            offered = np.sort([_offer(growth, width, for_features) for _ in drawn])
            boost = _boost if shared else _compiled_boost
            boost(trees[batch], rows, errors, drawn, offered, growth.max_bin, rates, shared)
    return Grown(trees, edges)


def _offer(growth: Growth, width: int, rng: np.random.Generator) -> Ints:
    """Draw the features of each level of one tree."""
    per_tree = max(1, int(growth.colsample_bytree * width))
    per_level = max(1, int(growth.colsample_bylevel * per_tree))
    own = rng.permutation(width)[None, :per_tree].repeat(growth.max_depth, axis=0)
    return rng.permuted(own, axis=1)[:, :per_level]


def _find_cuts_together(helpers: Executor, threads: int, features: Ints, *others: Any) -> list[Any]:
    own, *shares = (features[part] for part in slices(len(features), math.ceil(len(features) / threads)))
    helped = helpers.map(lambda share: find_cuts(share, *others), shares)
    return [np.concatenate(parts) for parts in zip(find_cuts(own, *others), *helped, strict=True)]


def _boost(
    trees: Nodes,
    rows: Placed,
    errors: Floats,
    drawn: Mask,
    offered: Ints,
    n_bins: int,
    rates: tuple[float, float, float],
    shared: Callable[..., Any] | None,
) -> None:
    """Grow each tree in turn, and lower the errors. It is compiled unless threads share `find_cuts`."""
    learning_rate, l1, l2 = rates
    for number in range(len(trees)):
        tree, first, end = trees[number], 0, 1
        unit = _plant(tree, rows, errors, drawn[number])
        penalties = l1 / unit, l2
        for features in offered[number]:
            level = tree[first:end]
            if shared is None:
                scores, last_bins = find_cuts(features, rows, n_bins, level, penalties)
            else:
                scores, last_bins = shared(features, rows, n_bins, level, penalties)
            first, end = end, split(level, end, features, scores, last_bins, penalties, unit)
            if first == end:
                break
            descend(rows, tree, first)
        _weigh(tree[:end], rows, errors, learning_rate * unit, penalties)


_compiled_boost = kernel(_boost)


@kernel
def _plant(tree: Nodes, rows: Placed, errors: Floats, drawn: Mask) -> float:
    """Put all rows in the root, and return the unit of their sums, in which none outgrows its 32 bits."""
    total = 0.0
    for error in errors:
        total += abs(error)
    unit, whole = total / 2**30 or 1.0, 0
    for row in range(len(errors)):
        rows.places[row] = rows.slots[row] = 0
        rows.sums[row] = ((np.int64(np.rint(errors[row] / unit)) << 32) + 1) * drawn[row]
        whole += rows.sums[row]
    tree[0]["sum"] = whole
    return unit


@kernel
def _weigh(tree: Nodes, rows: Placed, errors: Floats, scale: float, penalties: tuple[float, float]) -> None:
    l1, l2 = penalties
    for place in range(len(tree)):
        pull, count = tree[place]["sum"] >> 32, tree[place]["sum"] & COUNT_BITS
        tree[place]["weight"] = scale * ((pull - min(max(pull, -l1), l1)) / (max(count, 1) + l2))
    for row in range(len(errors)):
        errors[row] -= tree[rows.places[row]]["weight"]
