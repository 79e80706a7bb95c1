"""Time our trees against XGBoost's and scikit-learn's, on random subsets of the MP 2018 band gaps."""

import argparse
import time

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor
from tasks import Task, load_task
from xgboost import XGBRegressor

from al_workflows.arrays import rmse
from al_workflows.models.catalog import resolve_model
from al_workflows.models.spec import BOOSTING, ModelSpec
from al_workflows.parallel import usable_cores


def peer_of(ours: ModelSpec) -> ModelSpec:
    params = {name: value for name, value in ours.params.items() if name != "random_splits"}
    peer = XGBRegressor if ours.estimator == BOOSTING else ExtraTreesRegressor
    return ModelSpec.from_estimator(peer(**params, n_jobs=usable_cores()))


def measure(spec: ModelSpec, task: Task, size: int, seed: int) -> tuple[float, float, float]:
    """Return the seconds to fit a subset and to predict the whole pool, and the ID RMSE."""
    rows, pool = np.random.default_rng(seed).permutation(len(task.materials))[:size], task.pool
    features, labels = np.asarray(pool.features)[rows], pool.labels[rows]
    started = time.perf_counter()
    fitted = spec.fit(features, labels, seed=seed)
    fitted_at = time.perf_counter()
    fitted.predict(pool.features)
    seconds = fitted_at - started, time.perf_counter() - fitted_at
    return *seconds, rmse(fitted.predict(task.id_test.features) - task.id_test.labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["xgb-fast", "xgb-small", "extra-trees"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[400, 4000, 40_000])
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    task = load_task("mp-band_gap", 0)
    for ours in map(resolve_model, options.models):
        sides = ours, peer_of(ours)
        for spec in sides:
            measure(spec, task, 50, 0)  # compiles and imports
        for size in options.sizes:
            runs = [[measure(spec, task, size, seed) for spec in sides] for seed in range(options.seeds)]
            fits, predictions, errors = np.mean(runs, axis=0).T
            times = (
                f"{step} {own:.2f} s against {peer:.2f} s, {peer / own:.1f} times"
                for step, (own, peer) in (("fit", fits), ("prediction", predictions))
            )
            print(f"{ours.name}, {size:,} rows", *times, f"RMSE {errors.round(3)}", sep="; ", flush=True)


if __name__ == "__main__":
    main()
