"""The trees of XGBoost's ``hist`` method, grown from only the features that each level may use.

XGBoost makes histograms of all features at each node, which is most of its time on a few thousand rows.
"""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import orjson

from al_workflows.arrays import Bytes, Floats
from al_workflows.models.binning import bin_features
from al_workflows.models.histograms import (
    COUNT_BITS,
    MAX_DEPTH,
    NODE,
    Nodes,
    Placed,
    add_levels,
    find_cuts,
    unsplit_nodes,
)
from al_workflows.parallel import slices

_MAX_BINS = 64  # more would not fit the cache
_NO_PARENT = 2**31 - 1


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


def grow_model(booster: Any, growth: Growth, features: Floats, labels: Floats, *, threads: int) -> bytearray:
    """Return the fit of an ``XGBRegressor``, in XGBoost's JSON format."""
    level = float(np.float32(labels.mean()))
    # XGBoost checks the parameters, and writes all but the trees.
    stub = type(booster)(**booster.get_params() | {"n_estimators": 1, "n_jobs": 1, "base_score": level})
    document = orjson.loads(stub.fit(features[:1], labels[:1]).get_booster().save_raw("json"))
    model = document["learner"]["gradient_booster"]["model"]
    columns, edges = bin_features(features, max_bin=growth.max_bin, threads=threads)
    trees = _grow(columns, labels - level, growth, np.random.default_rng(booster.random_state), threads)
    model["trees"] = [_described(tree, edges, model["trees"][0] | {"id": n}) for n, tree in enumerate(trees)]
    size = len(model["trees"])
    model |= {"tree_info": [0] * size, "iteration_indptr": list(range(size + 1))}
    model["gbtree_model_param"]["num_trees"] = str(size)
    return bytearray(orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY))


def _grow(
    columns: Bytes, errors: Floats, growth: Growth, rng: np.random.Generator, threads: int
) -> Iterator[Nodes]:
    width, n_rows = columns.shape
    per_tree = max(1, int(growth.colsample_bytree * width))
    per_level = max(1, int(growth.colsample_bylevel * per_tree))
    parts = slices(per_level, math.ceil(per_level / threads))
    errors, blank = errors.astype(float), unsplit_nodes(growth.max_depth).tobytes()
    # The same seed offers the same features whatever the rows, so held-out fits err like the final one.
    for_rows, for_features = rng.spawn(2)
    with ThreadPoolExecutor(threads) as helpers:
        for _ in range(growth.n_estimators):
            unit = float(np.abs(errors).sum()) / 2**30 or 1.0  # no sum outgrows its 32 bits
            l1, l2 = penalties = growth.reg_alpha / unit, float(growth.reg_lambda)
            sums = (np.rint(errors / unit).astype(np.int64) << 32) + 1
            sums *= for_rows.random(n_rows, np.float32) < growth.subsample
            offered = for_features.permutation(width)[None, :per_tree].repeat(growth.max_depth, axis=0)

            tree, first, end = np.frombuffer(bytearray(blank), NODE), 0, 1
            tree["sum"][0] = sums.sum()
            rows = Placed(columns, np.zeros(n_rows, np.uint8), np.zeros(n_rows, np.uint8), sums)
            by_level = np.sort(for_features.permuted(offered, axis=1)[:, :per_level])
            # The helpers join in at each call. With none, one call adds all levels, free of the GIL.
            for features in by_level[:, None] if threads > 1 else [by_level]:
                find = partial(find_cuts, rows, growth.max_bin, tree[first:end], penalties)
                others = helpers.map(find, [features[0, part] for part in parts[1:]])
                scores, last_bins = map(
                    np.concatenate, zip(find(features[0, parts[0]]), *others, strict=True)
                )
                first, end = add_levels(
                    rows, growth.max_bin, tree, first, end, features, scores, last_bins, penalties, unit
                )
                if first == end:
                    break

            tree = tree[:end]
            pulls, counts = tree["sum"] >> 32, tree["sum"] & COUNT_BITS
            steps = (pulls - pulls.clip(-l1, l1)) / (np.maximum(counts, 1) + l2)
            tree["weight"] = growth.learning_rate * unit * steps
            errors -= tree["weight"][rows.places]
            yield tree


def _described(tree: Nodes, edges: Floats, example: dict[str, Any]) -> dict[str, Any]:
    """Return a tree as XGBoost's schema has it."""
    is_split = tree["gain"] > 0
    splits, left = np.flatnonzero(is_split), tree["left"].astype(np.int32)
    weights, zeros = tree["weight"].astype(np.float32), np.zeros(len(tree), np.int32)
    conditions = weights.copy()
    conditions[splits] = edges[tree["feature"][splits], tree["last_bin"][splits]]
    return example | {
        "tree_param": example["tree_param"] | {"num_nodes": str(len(tree))},
        "parents": np.concatenate([[_NO_PARENT], splits.repeat(2)]),
        "left_children": np.where(is_split, left, -1),
        "right_children": np.where(is_split, left + 1, -1),
        "split_indices": tree["feature"].copy(),
        "split_conditions": conditions,
        "split_type": zeros,
        "default_left": zeros,
        "base_weights": weights,
        "loss_changes": tree["gain"].copy(),
        "sum_hessian": (tree["sum"] & COUNT_BITS).astype(np.float32),
    }
