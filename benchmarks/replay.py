"""Time the default replay of MP 2018 and 2019 against matminer plus the ``paper`` preset.

The replay is run whole, from an empty workspace. The peer would take days, so it is extrapolated: matminer
from a sample of structures, and the preset from its fits at two sizes. The estimate favours the peer: it
gets perfect use of all cores, free predictions and IBUG searches, and no fit costs more than the larger
timed one.
"""

import argparse
import json
import os
import time
from collections.abc import Callable
from tempfile import TemporaryDirectory

import numpy as np
from harness import data_file, run_alw, time_matminer

import al_workflows
from al_workflows.features.kinds import compute_features
from al_workflows.flows.presets import PRESETS
from al_workflows.materials import Materials
from al_workflows.models.catalog import RF, XGB, XGB_PLAIN
from al_workflows.models.spec import ModelSpec
from al_workflows.selection.pruning import Pruning
from al_workflows.selection.uncertainty import QueryByCommittee
from al_workflows.sources.loading import load

TIMED_SIZES = (1500, 6000)


def fit_cost(model: ModelSpec, features: np.ndarray, labels: np.ndarray) -> Callable[[np.ndarray], float]:
    """Time a model at two sizes. Return a lower bound on the CPU seconds of fits at any sizes."""
    seconds = []
    for size in TIMED_SIZES:
        started = time.process_time()
        model.fit(features[:size], labels[:size], seed=0)
        seconds.append(time.process_time() - started)
    print(f"  {model.name}: {seconds[0]:.0f} and {seconds[1]:.0f} CPU s for {TIMED_SIZES} rows")
    return lambda sizes: float(np.interp(sizes, [0, *TIMED_SIZES], [0, *seconds]).sum())


def paper_seconds(labelled: Materials, target: str, n_pool: int) -> float:
    """Estimate, from below, the CPU seconds of the preset's fits."""
    sample = labelled.take(np.arange(max(TIMED_SIZES)))
    features = compute_features(sample, "descriptors")[0].values.astype(np.float32)
    labels = sample.table[target].to_numpy()
    os.environ["OMP_NUM_THREADS"] = "1"  # waiting threads would count as the peer's work
    xgb, rf, plain = (fit_cost(model, features, labels) for model in (XGB, RF, XGB_PLAIN))
    del os.environ["OMP_NUM_THREADS"]

    preset = PRESETS["paper"]
    curve = n_pool * np.array([*preset.fractions[:-1]] * len(preset.strategies) + [1.0])
    growing = n_pool * np.arange(QueryByCommittee.start_fraction, 1, QueryByCommittee.batch_fraction)
    # The fewest rounds that pruning can take: each drops its whole held-out fifth.
    pruning = n_pool * 0.8 ** np.arange(1, np.log(Pruning.stop_fraction) / np.log(0.8))
    return (
        sum(cost(curve) + cost(pruning) + cost(growing) for cost in (xgb, rf)) + rf(growing) + plain(growing)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", default="e_form,band_gap")
    parser.add_argument(
        "--sample", type=int, default=60, help="structures given to matminer; 0 skips the peer"
    )
    parser.add_argument("--figures", help="a folder for those of the last target")
    options = parser.parse_args()
    path, cores = data_file("mp_2019.parquet"), len(os.sched_getaffinity(0))

    for target in options.targets.split(","):
        with TemporaryDirectory() as workspace:
            arguments = ["replay", path, "--old-ids", data_file("mp_2018_ids.csv.gz"), "--target", target]
            first = run_alw(*arguments, "--workspace", workspace)
            again = run_alw(*arguments, "--workspace", workspace, "--json")
            run = json.loads(again.output)
            curves = al_workflows.report(run["name"], figures=options.figures, workspace=workspace).curves
        print(first.output)
        print(curves.pivot_table("rmse", ["test_set", "strategy"], "fraction").round(3).to_string())
        print(
            f"{first.wall_seconds:.0f} s on {cores} cores, {first.peak_gb:.1f} GB; "
            f"again, {again.wall_seconds:.1f} s"
        )

        if not options.sample:
            continue
        materials = load(path).materials
        has_label = np.flatnonzero(np.isfinite(materials.table[target].to_numpy()))
        labelled = materials.take(np.random.default_rng(0).permutation(has_label))
        _, seconds = time_matminer(list(labelled.take(np.arange(options.sample)).structures()))
        matminer = seconds.mean() * len(labelled)
        paper = paper_seconds(labelled, target, run["split"]["n_pool"])
        print(
            f"extrapolated: matminer {matminer / 3600:.0f} and the preset {paper / 3600:.0f} CPU hours, "
            f"so the replay is {(matminer + paper) / cores / first.wall_seconds:.0f} times faster\n",
            flush=True,
        )


if __name__ == "__main__":
    main()
