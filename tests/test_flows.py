import json
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from fireworks import Workflow
from jobflow import run_locally
from jobflow.managers.fireworks import flow_to_workflow
from monty.json import MontyDecoder
from small import BOOSTER, PRUNE, QBC, ROOT, STUDY, Counting

import al_workflows
from al_workflows import InputError, StoreError
from al_workflows.commands.study_file import read_study
from al_workflows.flows import (
    Batch,
    CampaignMaker,
    FeaturizeMaker,
    LabelMaker,
    Limits,
    PruneMaker,
    ReplayMaker,
    SelectMaker,
    TrainMaker,
    jobs,
)
from al_workflows.stores.workspace import embedded_store, open_archive

pytestmark = pytest.mark.filterwarnings("ignore:cd is deprecated", "ignore:Some jobs are not connected")


def use_template(name, monkeypatch, replacements):
    text = (ROOT / "stores" / name).read_text()
    for old, new in replacements.items():
        text = text.replace(old, new)
    Path("jobflow.yaml").write_text(text)
    monkeypatch.setenv("JOBFLOW_CONFIG_FILE", str(Path("jobflow.yaml").absolute()))


@pytest.mark.parametrize(
    ("maker", "inputs"),
    [
        (FeaturizeMaker(), ["alloys.parquet"]),
        (PruneMaker(strategy=PRUNE, judge=BOOSTER), ["alloys.parquet", "e_form"]),
        (SelectMaker(strategy=QBC, batch=Batch(n=5)), ["alloys.parquet", "demo", "e_form"]),
        (TrainMaker(model=BOOSTER), ["alloys.parquet", "e_form"]),
        (ReplayMaker(**STUDY), ["alloys.parquet", "e_form"]),
        (LabelMaker(recipe=Counting(), targets=["band_gap"]), ["few.parquet"]),
        (CampaignMaker(recipe="emt", limits=Limits(4), model=BOOSTER), [None, "few.parquet", "e_form", "c"]),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_maker_and_its_flow_survive_the_wire(maker, inputs, alloys, alloys_file):
    alloys[:2].to_parquet("few.parquet")
    assert MontyDecoder().decode(maker.to_json()) == maker
    flow = maker.make(*inputs)
    assert not Path("alw-workspace").exists()
    workflow = Workflow.from_format(flow_to_workflow(flow).to_format("json"), "json")
    restored = {job.uuid: job for job in (firework.tasks[0]["job"] for firework in workflow.fws)}
    for job, _ in flow.iterflow():
        assert json.loads(restored[job.uuid].to_json()) == json.loads(job.to_json())

    store = embedded_store("store")
    run_locally(MontyDecoder().decode(flow.to_json()), store=store, log=False, ensure_success=True)
    assert max(len(json.dumps(document)) for document in store.query()) < 50_000
    store.close()


def test_labelled_data_is_not_ignored_for_want_of_a_target():
    with pytest.raises(al_workflows.InputError, match="needs a target"):
        SelectMaker().make("demo", "demo", None)


def test_a_configured_store_is_used_and_named(alloys_file, alw, monkeypatch):
    use_template("jobflow-embedded.yaml", monkeypatch, {"~/alw-workspace": "configured"})
    command = [sys.executable, "-m", "al_workflows", "featurize", alloys_file, "-o", "features.csv"]
    assert (
        "configured/store.sqlite"
        in subprocess.run(command, check=True, capture_output=True, text=True).stderr
    )
    assert list(Path("configured/blobs").iterdir())
    assert "jobflow store" not in alw("runs", "--workspace", "other")[2]


@pytest.mark.parametrize(
    "store",
    [
        "{type: MongoURIStore, collection_name: c, uri: 'mongodb://me:hunter2@127.0.0.1:PORT/db'}",
        "{type: MongoStore, database: d, collection_name: c, host: 127.0.0.1, port: PORT, "
        "username: me, password: hunter2}",
        "{type: NoSuchStore, password: hunter2}",
        "{password: hunter2, type: [}",
    ],
)
@pytest.mark.filterwarnings("ignore:MongoURIStore is deprecated")
def test_a_store_that_cannot_be_used_shows_no_password(store, alw, mongo_port, monkeypatch):
    store = store.replace("PORT", str(mongo_port))
    Path("jobflow.yaml").write_text(
        f"JOB_STORE:\n  docs_store: {store}\n  additional_stores:\n    data: {store}\n"
    )
    monkeypatch.setenv("JOBFLOW_CONFIG_FILE", "jobflow.yaml")
    code, out, err = alw("runs")
    assert code == 1
    assert "Authentication failed" in err or "jobflow.yaml cannot be used" in err
    assert "hunter2" not in out + err


@pytest.mark.parametrize(
    "script", sorted([*ROOT.glob("flows/*.py"), *ROOT.glob("stores/*.py")]), ids=lambda path: path.name
)
def test_example_flows_run(script, capsys):
    runpy.run_path(str(script))
    assert "informative" in capsys.readouterr().out


@pytest.mark.parametrize("study", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name)
def test_example_studies_make_a_flow(study):
    settings = read_study(study, {})
    maker = ReplayMaker(
        **{key: settings[key] for key in settings.keys() & {"preset", "strategies", "models"}}
    )
    assert len(maker.make(settings["data"], settings["target"][0]).jobs) > 10


def test_the_paper_preset_is_the_papers():
    maker = ReplayMaker(preset="paper")
    jobs = maker.make("demo", "e_form").jobs
    strategies = [job.function_kwargs["strategy"] for job in jobs if job.name.startswith("rank")]
    assert [strategy.guide for strategy in strategies if strategy.name == "prune"] == maker.models
    assert {member.name for s in strategies if s.name == "qbc" for member in s.committee} == {"rf", "xgb"}
    assert sum(job.name.startswith("score") for job in jobs) == 2 * (5 * 19 + 1)


def test_under_jobflow_remote_a_job_uses_its_workers_store(monkeypatch):
    running = SimpleNamespace(CURRENT_JOBDOC=SimpleNamespace(job_doc="the job's own"))
    monkeypatch.setitem(sys.modules, "jobflow_remote.jobs.run", running)
    with pytest.raises(StoreError, match="pre_run"):
        jobs.current_archive()
    use_template("jobflow-embedded.yaml", monkeypatch, {"~/alw-workspace": "shared"})
    key = jobs.current_archive().blobs.put(b"result")
    jobs._workers_own_archive.cache_clear()
    with open_archive("shared") as archive:
        assert archive.blobs.get(key) == b"result"


@pytest.mark.parametrize("seed", [-1, 2**32, 1.5, None])
@pytest.mark.parametrize("maker", [PruneMaker, SelectMaker, TrainMaker, ReplayMaker, CampaignMaker])
def test_a_bad_seed_is_refused_before_any_work(maker, seed):
    with pytest.raises(InputError, match=f"seed must be a whole number from 0 to 4,294,967,295, not {seed}"):
        maker(seed=seed)


@pytest.mark.parametrize("limit", [np.nan, "0.5"])
def test_a_limit_that_is_no_number_is_refused(alloys, limit):
    with pytest.raises(InputError, match="max_e_form must be a number"):
        al_workflows.prune(alloys, target="e_form", keep=0.5, max_e_form=limit)
    with pytest.raises(InputError, match="max_label must be a number"):
        al_workflows.subset("any", strategy="random", max_label=limit)
    with pytest.raises(InputError, match="tolerance must be a number of at least 0"):
        al_workflows.diff(alloys, alloys, tolerance=limit)


def test_a_computed_count_must_be_whole(alloys):
    assert len(al_workflows.select(candidates=alloys[:40], n=0.1 * 40, strategy="random")) == 4
    with pytest.raises(InputError, match=r"n must be a whole number of at least 1, not 4\.5"):
        al_workflows.select(candidates=alloys[:45], n=0.1 * 45, strategy="random")


def test_numpy_settings_give_the_runs_of_plain_ones(alloys):
    study = STUDY | {"target": "e_form", "strategies": ["random"]}
    given = al_workflows.replay(alloys, **study, seed=np.arange(2), test_fraction=np.float32(0.25))
    plain = al_workflows.replay(alloys, **study, seed=[0, 1], test_fraction=0.25)
    assert given.runs == plain.runs
    assert len(al_workflows.runs()) == 2
