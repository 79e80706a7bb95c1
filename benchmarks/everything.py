"""Time each command as a command, as a Python function and as a flow, each in a new process and workspace.

The materials are a random sample of the Materials Project, and the target is the band gap.
"""

import argparse
import inspect
import json
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow.parquet as pq
from harness import Usage, data_file, run_alw, run_python

import al_workflows

POOL, TARGET = "pool.parquet", {"target": "band_gap"}
# Each command's positional arguments and options. These start from an empty workspace.
FROM_EMPTY = {
    "datasets": ([], {}),
    "convert": ([POOL], {"output": "out.extxyz"}),
    "diff": (["known.parquet", POOL], {"output": "out.csv"}),
    "candidates": ([POOL], {"elements": "Mg,Al", "keep": "O", "max_sites": 6, "output": "out.json"}),
    "label": (["known.parquet"], TARGET | {"recipe": "vasp-mp", "dry_run": True}),
    "featurize": ([POOL], {"output": "out.parquet"}),
    "prune": ([POOL], TARGET | {"keep": 0.2, "output": "out.csv"}),
    "select": (["known.parquet"], TARGET | {"candidates": POOL, "n": 20, "output": "out.csv"}),
    "train": ([POOL], TARGET | {"output": "model.npz"}),
    "predict": (["model.npz", POOL], {"output": "out.csv"}),
    "campaign": (["campaign.yaml"], {}),
    "replay": ([POOL], TARGET | {"name": "run"}),
}
# These run in the workspace that the campaign or the replay has left.
AFTER_CAMPAIGN = {"labels": (["campaign"], {"output": "out.csv"})}
AFTER_REPLAY = {
    "replay again": FROM_EMPTY["replay"],
    "doctor": ([], {}),
    "runs": ([], {}),
    "status": (["run"], {}),
    "report": (["run"], {}),
    "subset": (["run"], {"strategy": "qbc", "output": "out.parquet"}),
    "find": (["mp-149"], {}),
    "overlap": (["run:qbc", "run:prune"], {}),
    "copy": (["run"], {"to": "elsewhere"}),
    "delete": (["run"], {}),
}
COMMANDS = FROM_EMPTY | AFTER_CAMPAIGN | AFTER_REPLAY
FLOWS = {
    "featurize": f"FeaturizeMaker().make({POOL!r})",
    "prune": f"PruneMaker(keep=0.2).make({POOL!r}, 'band_gap')",
    "select": f"SelectMaker(batch=flows.Batch(20)).make('known.parquet', {POOL!r}, 'band_gap')",
    "train": f"TrainMaker().make({POOL!r}, 'band_gap')",
    "campaign": "CampaignMaker(recipe='lookup', limits=flows.Limits(30), sampling=flows.Sampling(10))"
    f".make('known.parquet', {POOL!r}, 'band_gap', 'campaign')",
    "replay": f"ReplayMaker().make({POOL!r}, 'band_gap', run_name='run')",
}
RUN_FLOW = """
from jobflow import run_locally
from al_workflows import flows
from al_workflows.stores.workspace import embedded_store
run_locally(flows.{}, log=False, store=embedded_store({!r}), ensure_success=True)
"""


def run(task: str, route: str) -> Usage:
    arguments, options = COMMANDS[task]
    name = task.removesuffix(" again")
    workspace = (
        f"{route}-{'campaign' if task in AFTER_CAMPAIGN else 'replay' if task in AFTER_REPLAY else task}"
    )
    shutil.rmtree("elsewhere", ignore_errors=True)
    if "workspace" in inspect.signature(getattr(al_workflows, name)).parameters:
        options = options | {"workspace": workspace}
    if route == "flow":
        return run_python("-c", RUN_FLOW.format(FLOWS[name], workspace))
    if route == "function":
        return run_python("-c", f"import al_workflows; al_workflows.{name}(*{arguments}, **{options})")
    words = []
    for key, value in options.items():
        words.append("-n" if key == "n" else f"--{key.replace('_', '-')}")
        words += [] if value is True else [value]
    return run_alw(name, *arguments, *words)


def time_all(size: int, options: argparse.Namespace) -> None:
    table = pq.read_table(data_file("mp_2019.parquet"))
    table = table.take(np.random.default_rng(0).permutation(len(table))[:size])
    pq.write_table(table, POOL)
    pq.write_table(table.slice(0, size // 5), "known.parquet")
    campaign = {"data": "known.parquet", "candidates": POOL, "recipe": "lookup", "budget": 30, "batch": 10}
    Path("campaign.yaml").write_text(json.dumps(campaign | TARGET))
    for task in (task for task in COMMANDS if task in options.commands):
        for route in (route for route in options.routes if route != "flow" or task in FLOWS):
            used = run(task, route)
            print(
                f"{size:>9,} {task:14}{route:10}{used.wall_seconds:7.1f} s {used.peak_gb:5.2f} GB", flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=[100, 10_000, 100_000])
    parser.add_argument("--routes", nargs="+", default=["command", "function", "flow"])
    parser.add_argument("--commands", nargs="+", default=list(COMMANDS), choices=COMMANDS)
    options = parser.parse_args()
    print(f"alw --help: {run_alw('--help').wall_seconds:.2f} s")
    for size in options.sizes:
        with TemporaryDirectory() as folder, chdir(folder):
            time_all(size, options)


if __name__ == "__main__":
    main()
