"""Repeat the paper's pruning of MP 2018 with its own models, beside the ``fast`` preset.

It takes a few CPU hours, and resumes from its workspace.
"""

import argparse

import pandas as pd
from harness import data_file

import al_workflows

# The paper's ID RMSE with the whole pool, a pruned fifth and a random fifth, read off its plots.
PAPER = {
    ("e_form", "rf"): (0.159, 0.168, 0.22),
    ("e_form", "xgb"): (0.120, 0.139, 0.175),
    ("band_gap", "rf"): (0.61, 0.74, 0.745),
}
FRACTIONS = [0.05, 0.1, 0.15, 0.2, 0.3, 0.45, 0.67, 1]


def main() -> None:
    tasks = {f"{target}-{model}": (target, model) for target, model in PAPER}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=list(tasks), choices=tasks)
    parser.add_argument("--first", type=int, help="use only this many materials, to try the script")
    options = parser.parse_args()
    structures = pd.read_parquet(data_file("mp_2019.parquet")).drop(columns=["e_form", "band_gap"])
    release = structures.merge(pd.read_csv(data_file("mp_2018_ids.csv.gz")), on="material_id")[
        : options.first
    ]

    for target, model in map(tasks.get, options.tasks):
        print(f"{target}, {model}: the paper has {PAPER[target, model]}")
        quick = ["xgb-fast"] if model == "xgb" else ["xgb-fast", model]
        for preset, models in (("fast", quick), ("paper", [model])):
            study = {"strategies": ["prune"], "models": models, "fractions": FRACTIONS}
            result = al_workflows.replay(release, target=target, preset=preset, **study)
            table = result.analyses["subset_against_full"]
            print(f"{preset}, on a pool of {result.run.split.n_pool:,}")
            print(
                table[["model", "strategy", "full_rmse", "subset_rmse", "informative"]].round(3), flush=True
            )


if __name__ == "__main__":
    main()
