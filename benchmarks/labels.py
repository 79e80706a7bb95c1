"""Count the labels that our strategies save against random sampling and against the paper's strategies.

A ratio is the rival's size at our ID RMSE over ours, as a geometric mean over 10, 14 and 20 % of the pool.
"""

import argparse
import time
from collections import defaultdict

import numpy as np
import pandas as pd
from kept_rounds import LARGEST_SIZE, NotKeptError, rank_rival
from scipy.stats import gmean
from tasks import JUDGE, TASKS, load_task, size_at

from al_workflows.evaluation.curves import head_size
from al_workflows.models.catalog import ENSEMBLE, resolve_model
from al_workflows.selection.catalog import resolve_strategy
from al_workflows.selection.ranking import rank

RIVAL_OF = {"variance-reduction": "qbc", "error-reduction": "prune"}
OUR_SIZES = [0.05, 0.1, 0.14, 0.2, 0.3]
RATIO_SIZES = OUR_SIZES[1:4]
RIVAL_SIZES = [*OUR_SIZES, LARGEST_SIZE]


def compare(name: str, seed: int, options: argparse.Namespace) -> dict[str, float]:
    task, judge = load_task(name, seed), resolve_model(options.judge or JUDGE)
    size = len(task.materials)
    shuffled = rank(resolve_strategy("random"), task.pool, seed=seed).positions
    whole, _ = task.rmses(shuffled, 1, judge)

    def curve(label: str, order: np.ndarray, sizes: list[float], model: object = judge) -> dict[float, float]:
        on_id, on_ood = np.array([task.rmses(order, fraction, model) for fraction in sizes]).T
        ood = "" if np.isnan(on_ood).all() else f" OOD {on_ood.round(3)}"
        print(
            f"{name} seed {seed} (whole pool {whole:.3f}) {label} at {sizes}: {on_id.round(3)}{ood}",
            flush=True,
        )
        return dict(zip(sizes, on_id, strict=True))

    def ratio(ours: dict[float, float], rival: dict[float, float]) -> float:
        needed = [
            size_at(ours[share], [*rival, 1], [*rival.values(), whole]) / share for share in RATIO_SIZES
        ]
        return gmean(needed)

    random, figures = curve("random", shuffled, RIVAL_SIZES), defaultdict(list)
    for strategy in options.strategies:
        rival = RIVAL_OF[strategy]
        try:
            their_order = rank_rival(name, task, rival, seed, run=options.run_rivals).order
            theirs = curve(rival, their_order, RIVAL_SIZES)
        except NotKeptError:
            theirs = None
        # Pruning always ranks the whole pool, so its twin is timed on the whole pool too.
        head = size if rival == "prune" else head_size(OUR_SIZES[-1], size)
        for own_seed in range(seed, seed + options.repeats):
            started = time.process_time()
            order = rank(resolve_strategy(strategy), task.pool, seed=own_seed, head=head).positions
            seconds = time.process_time() - started
            ours = curve(strategy, order, OUR_SIZES)
            figures[f"{strategy} CPU s"].append(seconds)
            figures[f"random / {strategy}"].append(ratio(ours, random))
            if theirs is None:
                continue
            figures[f"{rival} / {strategy}"].append(ratio(ours, theirs))
            if rival == "qbc":
                with_ensemble = curve("with ensemble", order, RATIO_SIZES, ENSEMBLE)
                figures["qbc / ours with ensemble"].append(ratio(with_ensemble, theirs))
    return {label: gmean(repeats) for label, repeats in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=TASKS)
    parser.add_argument("--strategies", nargs="+", default=list(RIVAL_OF), choices=RIVAL_OF)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--repeats", type=int, default=1, help="seeds of our strategies on each seed's split")
    parser.add_argument("--judge", help="a model's name; by default XGBoost with the settings of xgb-single")
    parser.add_argument("--run-rivals", action="store_true", help="run and keep the rounds that are missing")
    options = parser.parse_args()
    runs = pd.DataFrame(
        {(name, seed): compare(name, seed, options) for name in options.tasks for seed in options.seeds}
    )
    print(runs.round(2).to_string())
    print("Geometric means over the seeds:")
    logs = np.log(runs).T.groupby(level=0).mean().T
    print(np.exp(logs.assign(all=logs.mean(axis=1, skipna=False))).round(2).to_string())


if __name__ == "__main__":
    main()
