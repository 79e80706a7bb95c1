import json
import math
import os
import subprocess
import sys
from collections import Counter
from contextlib import chdir, closing
from itertools import combinations
from pathlib import Path
from uuid import uuid4

import numpy as np
import pandas as pd
import pyarrow as pa
import pymongo
import pytest
from bson import BSON
from fireworks import FWorker, LaunchPad, fw_config
from fireworks.core.rocket_launcher import launch_rocket
from jobflow import JobflowSettings
from jobflow.managers.fireworks import flow_to_workflow
from moto import mock_aws
from pymatgen.core import Lattice, Structure
from servers import Mongo, running, slurm, wait_until
from small import BOOSTER, CALCULATED, NETWORK, ROOT, Counting, rankings, replay

import al_workflows
from al_workflows import InputError, StoreError, Submission
from al_workflows.features.table import Features
from al_workflows.flows import Batch, FeaturizeMaker, SelectMaker, featurizing
from al_workflows.flows.dft import calculating
from al_workflows.stores import datasets
from al_workflows.stores.documents import DatasetDoc, SelectionDoc
from al_workflows.stores.feature_cache import FeatureCache
from al_workflows.stores.workspace import open_archive

pytestmark = pytest.mark.filterwarnings("ignore:Some jobs are not connected")
PASSWORD, BIN = "hunter2-secret", Path(sys.executable).parent


class Cluster:
    """The files of configs/ and stores/, pointed at a server with a password."""

    def __init__(self, port, monkeypatch):
        self.client = pymongo.MongoClient("127.0.0.1", port)
        self.database = f"alw{uuid4().hex[:8]}"
        self.client.admin.command("createUser", self.database, pwd=PASSWORD, roles=["root"])
        self.folder = Path("fireworks").absolute()
        self.settings = Path("jobflow.yaml").absolute()
        self.file = self.folder / "my_launchpad.yaml"
        login = f"port: {port}\n@username: {self.database}\n@password: {PASSWORD}\n@auth_source: admin"
        changes = {
            "  host: 127.0.0.1\n      port: 27017": "  host: 127.0.0.1\n      "
            + login.replace("@", "      "),
            "host: 127.0.0.1\n    port: 27017": "host: 127.0.0.1\n    " + login.replace("@", "    "),
            "27017": port,
            "mongodb.example.org": "127.0.0.1",
            "database: alw": f"database: {self.database}",
            "alw_launchpad": f"{self.database}_pad",
            "username: alw\n": f"username: {self.database}\n",
            "change-me": PASSWORD,
            "/path/to/fireworks": self.folder,
            "/path/to/venv/bin": BIN,
            "/path/to/jobflow.yaml": self.settings,
            "cpus_per_task: 8": "cpus_per_task: 1",
            "gres: gpu:1": "",
        }
        self.folder.mkdir()
        copies = {path: self.folder / path.name for path in (ROOT / "configs/fireworks").iterdir()}
        for template, path in (copies | {ROOT / "stores/jobflow-mongodb.yaml": self.settings}).items():
            text = template.read_text()
            for old, new in changes.items():
                text = text.replace(old, str(new))
            path.write_text(text)
        monkeypatch.setenv("JOBFLOW_CONFIG_FILE", str(self.settings))
        monkeypatch.setenv("FW_CONFIG_FILE", str(self.folder / "FW_config.yaml"))
        monkeypatch.setattr("jobflow.SETTINGS", JobflowSettings())
        monkeypatch.setattr(fw_config, "RUN_EXPIRATION_SECS", 0)
        self.pad = LaunchPad.from_file(str(self.file))
        self.pad.reset("", require_password=False)

    def work(self, category="", most=math.inf):
        """Run the ready jobs in this process."""
        (folder := Path(f"worker{uuid4().hex[:4]}").absolute()).mkdir()
        with chdir(folder):
            while most and launch_rocket(self.pad, FWorker(category=category), strm_lvl="CRITICAL"):
                most -= 1

    def start_worker(self, name, before=""):
        Path(name).mkdir()
        script = f"{before}\nfrom fireworks.scripts.rlaunch_run import rlaunch; rlaunch()"
        command = [sys.executable, "-c", script, "-s", "rapidfire", "--nlaunches", "infinite", "--sleep", "1"]
        return running(command, cwd=name, env=os.environ | {"OMP_NUM_THREADS": "1"})

    def states(self):
        return Counter(firework["state"] for firework in self.pad.fireworks.find())

    def documents(self):
        databases = (self.client[self.database], self.pad.db)
        return [
            doc
            for db in databases
            for name in db.list_collection_names()
            if "chunks" not in name
            for doc in db[name].find()
        ]

    def largest_document(self):
        return max(len(BSON.encode(doc)) for doc in self.documents())

    def assert_no_duplicates(self):
        stored = self.client[self.database]
        assert max(Counter((doc["uuid"], doc["index"]) for doc in stored.outputs.find()).values()) == 1
        assert max(Counter(doc["metadata"]["blob_uuid"] for doc in stored.blobs.files.find()).values()) == 1


@pytest.fixture
def cluster(mongo_port, monkeypatch):
    made = Cluster(mongo_port, monkeypatch)
    with closing(made.client), closing(made.pad.connection):
        yield made


def test_two_workers_that_share_only_the_database_give_the_local_rankings(
    cluster, alloys_file, monkeypatch, alw
):
    monkeypatch.setattr(datasets, "PART_SIZE", 100)
    local = replay(alloys_file, old_ids="old.csv", seed=[0, 1], workspace="local")
    submit = lambda: replay(alloys_file, old_ids="old.csv", seed=[0, 1], launchpad=cluster.file)  # noqa: E731
    assert isinstance(submit(), Submission)
    assert "already" in str(submit())
    assert "category: __none__" in alw("status", "run")[1]
    Path(alloys_file).rename("moved")
    with cluster.start_worker("first"), cluster.start_worker("second"):
        wait_until(lambda: cluster.states().keys() == {"COMPLETED"} or "FIZZLED" in cluster.states())
    Path("moved").rename(alloys_file)

    assert json.loads(alw("status", "run", "--json")[1])["state"] == "finished"
    assert [run.curves for run in submit().runs] == [run.curves for run in local.runs]
    assert rankings(run="run-seed1") == rankings("local", "run-seed1")
    assert all(list(Path(name).iterdir()) for name in ("first", "second"))
    assert cluster.pad.workflows.count_documents({}) == 1
    assert cluster.largest_document() < 200_000
    files = [
        path
        for name in ("first", "second", "alw-workspace")
        for path in Path(name).rglob("*")
        if path.is_file()
    ]
    assert PASSWORD not in repr(cluster.documents()) + "".join(path.read_text() for path in files)


@pytest.mark.parametrize(
    "command",
    [
        "featurize alloys.parquet -o out.csv",
        "prune alloys.parquet --target e_form --keep 0.1 --strategy random -o out.csv",
        "select --candidates alloys.parquet -n 5 -o out.csv",
        "train alloys.parquet --target e_form --model extra-trees -o out.csv",
        "label few.parquet --recipe emt -o out.csv",
    ],
    ids=lambda command: command.split()[0],
)
def test_a_command_submits_and_then_writes_its_output(
    cluster, alloys, alloys_file, alw, monkeypatch, command
):
    monkeypatch.setattr(fw_config, "LAUNCHPAD_LOC", str(cluster.file))
    monkeypatch.setattr(datasets, "PART_SIZE", 100)
    monkeypatch.setattr(featurizing, "STRUCTURES_PER_JOB", 200)
    alloys[:2].to_parquet("few.parquet")
    name = json.loads(alw(*command.split(), "--launchpad", "--json")[1])["name"]
    assert not Path("out.csv").exists()
    cluster.work()
    assert al_workflows.status(name).state == "finished"
    assert cluster.pad.fireworks.count_documents({"name": "compute descriptors"}) == 2 * (
        "label" not in command
    )
    monkeypatch.setattr("al_workflows.commands.running.run_here", None)
    code, out, error = alw(*command.split(), "--launchpad", cluster.file)
    assert (code, out[:5]) == (0, "Wrote"), error


KILL = """
import os
from {module} import {owner} as owner
original = owner.{method}
def dying(self, doc, *rest, **more):
    result = original(self, doc, *rest, **more)
    if {condition}:
        os.kill(os.getpid(), 9)
    return result
owner.{method} = dying
"""
DEATHS = {
    "mid-job": KILL.format(
        module="al_workflows.stores.archive",
        owner="Archive",
        method="put",
        condition="doc.kind == 'round' and doc.threshold",
    ),
    "before reporting": KILL.format(
        module="jobflow", owner="JobStore", method="update", condition="doc.name == 'rank qbc'"
    ),
}


@pytest.mark.parametrize("death", DEATHS)
def test_a_killed_worker_and_a_job_run_twice_change_nothing(cluster, alloys_file, death):
    replay(alloys_file, workspace="local")
    replay(alloys_file, launchpad=cluster.file)
    with cluster.start_worker("doomed", DEATHS[death]) as worker:
        assert worker.wait(120) == -9
    done = cluster.states()["COMPLETED"]
    assert "1 that failed are queued again" in str(replay(alloys_file, launchpad=cluster.file))
    assert cluster.states()["COMPLETED"] == done
    cluster.work()
    assert rankings() == rankings("local")
    cluster.pad.rerun_fw(cluster.pad.fireworks.find_one({"name": "split"})["fw_id"])
    cluster.work()
    assert (rankings(), cluster.states().keys()) == (rankings("local"), {"COMPLETED"})
    cluster.assert_no_duplicates()


def test_a_restart_of_mongodb_changes_nothing(alloys_file, tmp_path_factory, monkeypatch):
    replay(alloys_file, workspace="local")
    with closing(Mongo(tmp_path_factory.mktemp("restarted"))) as server:
        server.start()
        cluster = Cluster(server.port, monkeypatch)
        replay(alloys_file, launchpad=cluster.file)
        with cluster.start_worker("worker"):
            wait_until(lambda: cluster.client[cluster.database].outputs.count_documents({"alw": "round"}))
            server.close()
            server.start()
        replay(alloys_file, launchpad=cluster.file)
        cluster.work()
        assert rankings() == rankings("local")
        cluster.assert_no_duplicates()


def test_status_names_a_fizzled_job(cluster, alloys_file, alw):
    broken = BOOSTER.with_params({"max_depth": -3})
    replay(alloys_file, strategies=["random"], models=[broken], launchpad=cluster.file)
    cluster.work()
    out = alw("status", "run")[1]
    assert out.startswith("run: failed")
    assert "Failed: score xgb-light (Firework" in out
    assert "max_depth" in out


def test_slurm_runs_alignn_in_the_gpu_partition(cluster, alloys, tmp_path_factory):
    submit = lambda: al_workflows.train(alloys[:20], target="e_form", model=NETWORK, launchpad=cluster.file)  # noqa: E731
    submit()
    folder = tmp_path_factory.mktemp("slurm")
    with slurm(folder) as environment:
        for kind, goal in (("my", "train alignn [gpu]"), ("gpu", None)):
            files = [
                "-w",
                cluster.folder / f"{kind}_fworker.yaml",
                "-q",
                cluster.folder / f"{kind}_qadapter.yaml",
            ]
            subprocess.run([BIN / "qlaunch", *files, "singleshot"], env=environment, check=True)
            ended = folder / "JobCompLoc"
            wait_until(
                lambda n=2 - bool(goal), log=ended: log.exists() and len(log.read_text().splitlines()) == n
            )
            assert [fw["name"] for fw in cluster.pad.fireworks.find({"state": {"$ne": "COMPLETED"}})] == [
                goal
            ] * bool(goal)
    assert "Name=alw-gpu JobState=COMPLETED Partition=gpu" in ended.read_text().splitlines()[1]
    assert submit().header.spec.name == "alignn"


def test_a_campaign_picks_the_same_and_its_calculations_go_to_dft_workers(cluster, alloys, monkeypatch):
    monkeypatch.setattr(calculating, "_JOBS_FROM_ONE", 4)
    settings = {
        "name": "c",
        "candidates": alloys[:300],
        "target": "e_form",
        "recipe": "emt",
        "budget": 10,
        "batch": 4,
        "elements": ["Cu", "Au"],
        "model": "kernel",
    }
    al_workflows.campaign(settings, workspace="local")
    al_workflows.campaign(settings, launchpad=cluster.file)
    with pytest.raises(InputError, match="calculated twice"):
        al_workflows.campaign(settings, budget=20, launchpad=cluster.file)
    cluster.work("__none__")
    while (status := al_workflows.status("c")).state != "finished":
        assert status.waiting_for == ["dft"]
        cluster.work("dft")
        cluster.work("__none__")
    assert al_workflows.campaign(settings, launchpad=cluster.file).rounds["labels"].sum() == 8
    there, here = (
        al_workflows.labels("c", workspace=where)[["material_id", "e_form"]] for where in (None, "local")
    )
    pd.testing.assert_frame_equal(there, here)


def test_a_lost_calculation_does_not_block_the_next_round(cluster, alloys):
    settings = {
        "name": "c",
        "candidates": alloys,
        "target": "band_gap",
        "recipe": Counting(),
        "budget": 6,
        "batch": 3,
    }
    al_workflows.campaign(settings | {"model": "kernel"}, launchpad=cluster.file)
    cluster.work("__none__")
    cluster.pad.checkout_fw(FWorker(category="dft"), str(Path.cwd()))
    cluster.work("dft")
    al_workflows.campaign(settings | {"model": "kernel"}, launchpad=cluster.file)
    cluster.work()
    status = al_workflows.status("c")
    assert (status.state, status.rounds["labels"].tolist()) == ("finished", [2, 3])
    assert "lost" in status.failures[-1]


def test_a_calculation_whose_job_runs_twice_is_bought_once(cluster, alloys):
    CALCULATED.clear()
    al_workflows.label(alloys[:1], recipe=Counting(), target="band_gap", launchpad=cluster.file)
    cluster.work()
    cluster.pad.rerun_fw(cluster.pad.fireworks.find_one({"spec._category": "dft"})["fw_id"])
    cluster.work()
    assert (len(CALCULATED), cluster.states().keys()) == (1, {"COMPLETED"})


def test_a_round_of_a_thousand_labels_keeps_every_document_small(cluster):
    settings = {"name": "c", "target": "band_gap", "recipe": Counting(), "strategy": "random", "test": 0}
    pairs = list(combinations(range(21, 67), 2))[:1000]
    candidates = [Structure(Lattice.cubic(3.2), pair, [[0, 0, 0], [0.5, 0.5, 0.5]]) for pair in pairs]
    settings |= {"candidates": candidates, "budget": 1000, "batch": 1000}
    CALCULATED.clear()
    submission = al_workflows.campaign(settings, launchpad=cluster.file)
    cluster.work("__none__")
    assert cluster.pad.fireworks.count_documents({"state": "READY", "spec._category": "dft"}) == 1000
    # FireWorks rewrites the whole workflow at each launch, so this process takes over after a few.
    cluster.work("dft", most=20)
    assert (len(CALCULATED), cluster.largest_document() < 500_000) == (20, True)
    cluster.pad.workflows.delete_one({"nodes": submission.firework})
    al_workflows.campaign(settings)
    assert len(al_workflows.labels("c")) == len(CALCULATED) == 1000
    assert cluster.largest_document() < 500_000


@pytest.mark.parametrize("shape", [(1_000_000, 1), (100_000, 273)], ids=str)
def test_large_selections_and_matrices_travel_by_reference(cluster, shape):
    size, width = shape
    hashes = pa.array([number.to_bytes(16) for number in range(size)], pa.binary(16))
    ids = pa.array(np.arange(size)).cast(pa.string())
    values = np.random.default_rng(0).random(shape, np.float32)
    with open_archive() as archive:
        FeatureCache(archive, "given").add(
            hashes, Features(tuple(map(str, range(width))), values, np.full(size, "", object))
        )
        facts = {"structure_hash": hashes, "composition": pa.repeat("Cu", size)}
        blobs = {"columns": pa.table({"material_id": ids}), "facts": pa.table(facts)}
        keys = {name: archive.blobs.put_table(table) for name, table in blobs.items()}
        about = {"name": "large", "note": "", "has_structures": False, "parts": [], "part_size": size}
        dataset = archive.put(DatasetDoc(key="large", n_materials=size, **about, **keys))
        maker = SelectMaker(
            strategy="random",
            batch=Batch(size, keep_implausible=True),
            featurizer=FeaturizeMaker(method="given"),
        )
        cluster.pad.add_wf(flow_to_workflow(maker.make(None, dataset, None)))
        cluster.work()
        (selection,) = archive.search(SelectionDoc)
        assert len(archive.blobs.get_table(selection.ranks)["material_id"].unique()) == size
    assert cluster.largest_document() < 50_000


def test_a_store_that_workers_cannot_reach_is_refused(cluster, alloys_file, monkeypatch, alw):
    with pytest.raises(StoreError, match="workers could not reach"):
        replay(alloys_file, launchpad=cluster.file, workspace="here")
    memory = "{type: MemoryStore}"
    for text in (
        "UID_TYPE: uuid4",
        f"JOB_STORE: {{docs_store: {memory}, additional_stores: {{data: {memory}}}}}",
    ):
        cluster.settings.write_text(text)
        with pytest.raises(StoreError, match="workers could not reach"):
            replay(alloys_file, launchpad=cluster.file)
        assert alw("doctor", "--launchpad", cluster.file)[0] == 1
    assert not cluster.states()
    assert not Path("here").exists()


def test_doctor_accepts_the_example_files_and_names_what_to_fix(cluster, monkeypatch):
    def findings():
        return al_workflows.doctor().set_index("check")

    for setting, name in {"LAUNCHPAD": "launchpad", "FWORKER": "fworker", "QUEUEADAPTER": "qadapter"}.items():
        monkeypatch.setattr(fw_config, f"{setting}_LOC", str(cluster.folder / f"my_{name}.yaml"))
    assert findings().loc[["store", "launchpad", "worker"], "status"].eq("ok").all()
    cluster.file.write_text(cluster.file.read_text().replace(PASSWORD, PASSWORD + "x"))
    (cluster.folder / "my_qadapter.yaml").write_text("rocket_launch: rlaunch singleshot")
    found = findings()
    assert "Authentication failed" in found.loc["launchpad", "detail"]
    assert "full path of rlaunch" in found.loc["queue", "detail"]
    assert PASSWORD not in found.to_string()


def queries(workspace):
    asked = [
        {"count": 7},
        {"round": 1},
        {"fraction": 0.5, "chemsys": "Cu-Au", "max_label": 0},
        {"elements": ["Ag"]},
    ]
    return [
        *(
            al_workflows.subset("run", strategy="qbc", workspace=workspace, **each).to_json()
            for each in asked
        ),
        al_workflows.find("emt-1750", workspace=workspace).query("run == 'run'").to_json(orient="values"),
        al_workflows.overlap("run:qbc", "run:prune", workspace=workspace).to_json(),
    ]


def contents(workspace):
    with open_archive(workspace) as archive:
        kinds = Counter(doc.get("alw", "job") for doc in archive.store.docs_store.query())
        return kinds, archive.blobs.store.count()


def test_a_run_moves_between_stores_and_is_deleted_with_what_only_it_uses(cluster, alloys, monkeypatch):
    replay(alloys, workspace="laptop")
    alone = contents("laptop")
    replay(alloys, name="other", seed=1, workspace="laptop")
    al_workflows.copy("run", to=cluster.settings, workspace="laptop")
    al_workflows.copy("run", to="second")
    assert queries(None) == queries("laptop") == queries("second")
    assert contents(None)[1] == alone[1]
    with monkeypatch.context() as patch:
        patch.setattr("al_workflows.models.spec.ModelSpec.fit", None)
        replay(alloys, name="again", workspace="second")
    replay(alloys, seed=2, workspace="third")
    with pytest.raises(InputError, match="has another"):
        al_workflows.copy("run", to="third")

    al_workflows.delete("other", workspace="laptop")
    assert (contents("laptop"), queries("laptop")) == (alone, queries(None))
    for workspace in ("laptop", None):
        al_workflows.delete("run", workspace=workspace)
        assert contents(workspace) == ({}, 0)


def test_blobs_in_s3(alloys, mongo_port, monkeypatch):
    template = (ROOT / "stores/jobflow-mongodb-s3.yaml").read_text()
    Path("s3.yaml").write_text(
        template.replace("27017", str(mongo_port)).replace("database: alw", "database: s3")
    )
    with mock_aws():
        import boto3

        bucket = boto3.resource("s3", region_name="us-east-1").create_bucket(Bucket="alw-blobs")
        assert replay(alloys, workspace="s3.yaml").run.curves == replay(alloys, workspace="local").run.curves
        assert list(bucket.objects.all())
        al_workflows.delete("run", workspace="s3.yaml")
        assert not list(bucket.objects.all())
