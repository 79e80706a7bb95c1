"""Fits of our boosters, which give the same trees on any number of threads.

XGBoost's own row samples do not: from 3.5, its Linux wheels draw other rows on two threads than on one.
"""

from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

from al_workflows.arrays import Floats
from al_workflows.parallel import usable_cores

_ROWS_PER_THREAD, _ROWS_PER_XGBOOST_THREAD = 8000, 1000
_XGBOOSTS_LEARNING_RATE = 0.3


def useful_threads(n_rows: int, rows_per_thread: int = _ROWS_PER_THREAD) -> int:
    """Return how many threads a fit can use. More only wait for each other, far longer if a core is busy."""
    return max(1, min(usable_cores(), n_rows // rows_per_thread))


def fit_booster(booster: Any, params: dict[str, Any], features: Floats, labels: Floats) -> Any:
    """Return the fit of an ``XGBRegressor`` made from ``params``. It predicts on all its ``n_jobs``."""
    from al_workflows.models.grown_booster import GrownBooster
    from al_workflows.models.tree_growing import Growth, grow
    from al_workflows.models.xgboost_format import stub_document

    most = booster.n_jobs if booster.n_jobs > 0 else usable_cores()
    if (growth := Growth.of(params)) and np.isfinite(features.sum(dtype=float) + labels.sum()):
        level, threads = float(np.float32(labels.mean())), min(most, useful_threads(len(labels)))
        stub = stub_document(booster, features[:1], level)
        grown = grow(growth, features, labels - level, seed=booster.random_state, threads=threads)
        return GrownBooster(booster, stub, level, grown, most)
    booster.load_model(_fit_by_xgboost(booster, features, labels, most))
    return booster


def _fit_by_xgboost(booster: Any, features: Floats, labels: Floats, most_threads: int) -> bytearray:
    changes: dict[str, Any] = {
        "n_jobs": min(most_threads, useful_threads(len(labels), _ROWS_PER_XGBOOST_THREAD))
    }
    samples_rows = (booster.subsample or 1) < 1 and booster.sampling_method != "gradient_based"
    # A smaller fit has one thread anywhere, and an objective in Python would slow it by a quarter.
    if samples_rows and len(labels) >= 2 * _ROWS_PER_XGBOOST_THREAD:
        changes |= (
            _own_sampling(booster, labels) if booster.objective == "reg:squarederror" else {"n_jobs": 1}
        )
    twin = type(booster)(**booster.get_params() | changes).fit(features, labels)
    model: bytearray = twin.get_booster().save_raw("ubj")
    return model


def _own_sampling(booster: Any, labels: Floats) -> dict[str, Any]:
    """Return the parameters of the same model, with its rows drawn by the objective.

    The objective is asked once a round, so each tree of a round becomes a round of its own.
    """
    trees = booster.num_parallel_tree or 1
    return {
        "objective": _sampled_squared_error(booster.subsample, trees, booster.random_state),
        "subsample": 1,
        "num_parallel_tree": 1,
        "n_estimators": booster.get_num_boosting_rounds() * trees,
        "learning_rate": (booster.learning_rate or _XGBOOSTS_LEARNING_RATE) / trees,
        "base_score": labels.mean() if booster.base_score is None else booster.base_score,
    }


def _sampled_squared_error(share: float, trees: int, seed: int) -> Callable[..., tuple[Floats, Floats]]:
    """Return an objective that shows each tree a share of the rows, and ``trees`` in turn the same errors."""
    rng, calls, errors = np.random.default_rng(seed), count(), np.empty(0)

    def gradient_and_hessian(labels: Floats, predictions: Floats) -> tuple[Floats, Floats]:
        nonlocal errors
        if next(calls) % trees == 0:
            errors = predictions - labels
        is_drawn = (rng.random(len(labels), np.float32) < share).astype(np.float32)
        return errors * is_drawn, is_drawn

    return gradient_and_hessian
