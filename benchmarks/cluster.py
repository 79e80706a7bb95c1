"""Time a study on one and on two FireWorks workers, and watch the stores under a million materials.

It starts its own ``mongod``, which must be on PATH.
"""

import argparse
import json
import logging
import os
import subprocess
import sys
import time
from contextlib import ExitStack, chdir, closing
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow.parquet as pq
from bson import BSON
from fireworks import LaunchPad
from harness import data_file, perturbed_copies, run_alw
from sklearn.dummy import DummyRegressor

import al_workflows
from al_workflows.models.catalog import resolve_model
from al_workflows.selection.uncertainty import QueryByCommittee

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))
from servers import Mongo, running, wait_until  # noqa: E402


def empty_launchpad(port: int, name: str) -> LaunchPad:
    """Make a new database both the job store and the LaunchPad of ``pad.json``."""
    template = (ROOT / "stores/jobflow-mongodb.yaml").read_text()
    Path("jobflow.yaml").write_text(template.replace("27017", str(port)).replace(": alw", f": {name}"))
    Path("pad.json").write_text(json.dumps({"host": "127.0.0.1", "port": port, "name": name}))
    os.environ["JOBFLOW_CONFIG_FILE"] = str(Path("jobflow.yaml").absolute())
    pad = LaunchPad.from_file("pad.json")
    pad.reset("", require_password=False)
    return pad


def work(pad: LaunchPad, workers: int) -> float:
    """Return the seconds that some one-core workers take, from their start to the last job's end."""
    rlaunch = [Path(sys.executable).with_name("rlaunch"), "-s", "-l", Path("pad.json").absolute()]
    options = ["rapidfire", "--nlaunches", "infinite", "--sleep", 1]
    started = time.perf_counter()
    with ExitStack() as stack:
        for core in sorted(os.sched_getaffinity(0))[:workers]:
            folder = stack.enter_context(TemporaryDirectory())
            command = ["taskset", "--cpu-list", core, *rlaunch, *options]
            stack.enter_context(running(command, cwd=folder, stderr=subprocess.DEVNULL))
        wait_until(lambda: pad.workflows.count_documents({"state": {"$in": ["COMPLETED", "FIZZLED"]}}), 7200)
        if failed := pad.fireworks.find_one({"state": "FIZZLED"}):
            raise SystemExit(f"the job {failed['name']} failed")
        return time.perf_counter() - started


def describe_jobs(pad: LaunchPad) -> None:
    """Print the time of each kind of job, and the longest chain of them."""
    seconds = {launch["fw_id"]: launch["runtime_secs"] for launch in pad.launches.find()}
    names = {firework["fw_id"]: firework["name"] for firework in pad.fireworks.find()}
    children = pad.workflows.find_one()["links"]

    @cache
    def longest(firework: int) -> tuple[float, tuple[str, ...]]:
        rest, path = max(map(longest, children[str(firework)]), default=(0, ()))
        return seconds[firework] + rest, (f"{names[firework]} {seconds[firework]:.0f} s", *path)

    for name in sorted({*names.values()}):
        own = [seconds[firework] for firework in names if names[firework] == name]
        print(f"  {len(own)} of {name}: {sum(own):.0f} s, the longest {max(own):.0f} s")
    length, path = max(map(longest, names))
    print(f"  critical path, {length:.0f} of {sum(seconds.values()):.0f} s: {', '.join(path)}", flush=True)


def compare_workers(port: int, options: argparse.Namespace) -> None:
    seconds = {}
    for workers in (2, 1):
        pad = empty_launchpad(port, f"workers{workers}")
        al_workflows.replay(
            data_file("jarvis_2021_sample.parquet"), target=options.targets, launchpad="pad.json"
        )
        seconds[workers] = work(pad, workers)
        print(f"{workers} one-core workers: {seconds[workers]:.0f} s")
        describe_jobs(pad)
    print(f"two workers are {seconds[1] / seconds[2]:.2f} times faster")


def watch_stores(port: int, options: argparse.Namespace) -> None:
    """Rank in 100 rounds with models that learn nothing, so that what is left is the bookkeeping."""
    pq.write_table(perturbed_copies(options.size), "pool.parquet")
    pad, idle = empty_launchpad(port, "large"), resolve_model(DummyRegressor())
    strategies = [QueryByCommittee(committee=(idle, idle))]
    study = {"target": "e_form", "strategies": strategies, "models": [idle], "fractions": [0.2]}
    al_workflows.replay("pool.parquet", **study, name="large", launchpad="pad.json")
    work(pad, len(os.sched_getaffinity(0)))
    describe_jobs(pad)
    for name in sorted(pad.db.list_collection_names()):
        if "chunks" not in name and (sizes := [len(BSON.encode(doc)) for doc in pad.db[name].find()]):
            print(f"{name}: {len(sizes):,} documents, the largest {max(sizes) / 1e3:.0f} kB")
    rounds = pad.db.outputs.find_one({"alw": "ranking", "strategy.name": "qbc"})["rounds"]
    ends = [np.datetime64(pad.db.outputs.find_one({"uuid": key})["created"][:19]) for key in rounds]
    by_quarter = [part.mean() for part in np.array_split(np.diff(ends).astype(float), 4)]
    print(f"seconds a round, in each quarter of {len(rounds)} rounds: {np.round(by_quarter, 2)}")

    al_workflows.copy("large", to="laptop")
    query = {"strategy": "qbc", "fraction": 0.2, "elements": ["Fe", "O"], "max_label": -1}
    for store, workspace in (("MongoDB", "jobflow.yaml"), ("SQLite", "laptop")):
        for structures in (False, True):
            started = time.perf_counter()
            found = al_workflows.subset("large", **query, structures=structures, workspace=workspace)
            print(f"{store}, {structures=}: {len(found):,} rows in {time.perf_counter() - started:.2f} s")
        filters = ["--elements", "Fe,O", "--max-label", -1, "--workspace", workspace]
        used = run_alw("subset", "large", "--strategy", "qbc", *filters, "-o", "subset.csv")
        print(f"{store}, alw subset: {used.wall_seconds:.1f} s", flush=True)


def main() -> None:
    checks = {"workers": compare_workers, "stores": watch_stores}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checks", nargs="+", default=list(checks), choices=checks)
    parser.add_argument("--size", type=int, default=1_000_000)
    parser.add_argument("--targets", default="e_form,band_gap", help="of the study that the workers run")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    os.environ.pop("ALW_WORKSPACE", None)
    with TemporaryDirectory() as folder, chdir(folder), closing(Mongo(folder)) as server:
        server.start()
        for name in options.checks:
            checks[name](server.port, options)


if __name__ == "__main__":
    main()
