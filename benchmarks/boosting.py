"""Fit our boosters by our kernels and by XGBoost, on random subsets of the MP 2018 band gaps."""

import argparse
import time

import numpy as np
from tasks import load_task
from xgboost import XGBRegressor

from al_workflows.arrays import rmse
from al_workflows.models.catalog import resolve_model
from al_workflows.models.spec import ModelSpec
from al_workflows.parallel import usable_cores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["xgb-fast", "xgb-small"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[400, 4000, 40_000])
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    task = load_task("mp-band_gap", 0)
    for ours in map(resolve_model, options.models):
        theirs = ModelSpec.from_estimator(XGBRegressor(**ours.params, n_jobs=usable_cores()))
        ours.fit(task.pool.features[:50], task.pool.labels[:50], seed=0)  # compiles
        for size in options.sizes:
            seconds, errors = np.zeros((2, 2, options.seeds))
            for seed in range(options.seeds):
                rows = np.random.default_rng(seed).permutation(len(task.materials))[:size]
                features, labels = np.asarray(task.pool.features)[rows], task.pool.labels[rows]
                for side, spec in enumerate((ours, theirs)):
                    started = time.perf_counter()
                    fitted = spec.fit(features, labels, seed=seed)
                    seconds[side, seed] = time.perf_counter() - started
                    errors[side, seed] = rmse(fitted.predict(task.id_test.features) - task.id_test.labels)
            (own, other), (own_error, other_error) = seconds.mean(axis=1), errors.mean(axis=1)
            print(
                f"{ours.name}, {size:,} rows: {own:.2f} s against XGBoost's {other:.2f} s, "
                f"{other / own:.1f} times; RMSE {own_error:.3f} against {other_error:.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
