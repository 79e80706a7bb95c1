"""Our trees as a model in XGBoost's JSON schema."""

from typing import Any

import numpy as np
import orjson

from al_workflows.arrays import Floats
from al_workflows.models.histograms import COUNT_BITS
from al_workflows.models.tree_growing import Grown

_NO_PARENT = 2**31 - 1


def stub_document(booster: Any, row: Floats, level: float) -> Any:
    """Let XGBoost check a regressor's parameters, and write its model with one tree that learned nothing."""
    stub = type(booster)(**booster.get_params() | {"n_estimators": 1, "n_jobs": 1, "base_score": level})
    return orjson.loads(stub.fit(row, [level]).get_booster().save_raw("json"))


def as_json(stub: Any, grown: Grown) -> bytearray:
    """Put some trees in place of the stub's, and return the model."""
    model, trees = stub["learner"]["gradient_booster"]["model"], grown.trees
    (example,), is_split = model["trees"], trees["gain"] > 0
    left, weights = trees["left"].astype(np.int32), trees["weight"].astype(np.float32)
    parents, zeros = np.full(trees.shape, _NO_PARENT, np.int32), np.zeros(trees.shape, np.int32)
    numbers, splits = np.nonzero(is_split)
    parents[numbers, left[is_split]] = parents[numbers, left[is_split] + 1] = splits
    conditions = weights.copy()
    conditions[is_split] = grown.edges[trees["feature"][is_split], trees["last_bin"][is_split]]
    columns = {
        "parents": parents,
        "left_children": np.where(is_split, left, -1),
        "right_children": np.where(is_split, left + 1, -1),
        "split_indices": trees["feature"].copy(),
        "split_conditions": conditions,
        "split_type": zeros,
        "default_left": zeros,
        "base_weights": weights,
        "loss_changes": trees["gain"].copy(),
        "sum_hessian": (trees["sum"] & COUNT_BITS).astype(np.float32),
    }
    model["trees"] = [
        example
        | {"id": number, "tree_param": example["tree_param"] | {"num_nodes": str(size)}}
        | {name: column[number, :size] for name, column in columns.items()}
        for number, size in enumerate((1 + 2 * is_split.sum(axis=1)).tolist())
    ]
    model |= {"tree_info": [0] * len(trees), "iteration_indptr": list(range(len(trees) + 1))}
    model["gbtree_model_param"]["num_trees"] = str(len(trees))
    return bytearray(orjson.dumps(stub, option=orjson.OPT_SERIALIZE_NUMPY))
