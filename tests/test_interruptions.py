"""A kill, a full disk or a second command never changes a result."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
from small import rankings

import al_workflows
from al_workflows.models.spec import ModelSpec

STUDY = """
data: alloys.parquet
old_ids: old.csv
target: e_form
name: run
fractions: [0.2, 0.5]
models: [&small {name: xgb-light, params: {n_estimators: 20}}]
strategies:
  - {name: prune, guide: *small, batch_fraction: 0.05}
  - {name: qbc, committee: [*small, {name: rf-light, params: {n_estimators: 4}}], batch_fraction: 0.1}
"""
# Runs alw after arming a fault: a kill at the nth write to the store, or a limit on the size of files.
FAULTY = """
import itertools, os, resource, signal, sys
from al_workflows.cli.app import main
from al_workflows.stores.sqlite import SQLiteStore

fault, number = sys.argv.pop(1), int(sys.argv.pop(1))
writes = itertools.count(1)

def fatal(function):
    def call(*arguments):
        if next(writes) == number:
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*arguments)
    return call

if fault == "kill":
    os.fsync = fatal(os.fsync)  # a blob is written but not yet in place
    SQLiteStore._matches = fatal(SQLiteStore._matches)  # also called inside each transaction
else:
    resource.setrlimit(resource.RLIMIT_FSIZE, (number, number))
main()
"""
REPLAY = ["replay", "study.yaml", "--workspace", "shared"]


@pytest.fixture
def unbroken(alloys_file):
    Path("study.yaml").write_text(STUDY)
    return al_workflows.replay("study.yaml", workspace="unbroken")


def assert_resumes_to(unbroken):
    assert al_workflows.replay("study.yaml", workspace="shared").run.curves == unbroken.run.curves
    assert rankings("shared") == rankings("unbroken")


def with_fault(fault, number):
    return subprocess.run(
        [sys.executable, "-c", FAULTY, fault, str(number), *REPLAY], capture_output=True, text=True
    )


def test_kills_at_many_moments(unbroken):
    for write in (1, 4, 15, 48, 101, 150):
        assert with_fault("kill", write).returncode == -signal.SIGKILL
    assert al_workflows.runs(workspace="shared")["status"].tolist() == ["unfinished"]
    assert_resumes_to(unbroken)


def test_an_interrupted_ranking_keeps_its_rounds(unbroken, monkeypatch):
    fit, fits = ModelSpec.fit, []

    def interrupted_once(self, features, labels, *, seed):
        fits.append((self.name, features.tobytes(), seed))
        if len(fits) == 4:
            raise KeyboardInterrupt
        return fit(self, features, labels, seed=seed)

    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # so that no other job has a round to lose
    monkeypatch.setattr(ModelSpec, "fit", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        al_workflows.replay("study.yaml", workspace="shared")
    assert_resumes_to(unbroken)
    assert len(fits) - len(set(fits)) <= 2


def test_a_full_disk(unbroken):
    for limit in (10_000, 150_000, 800_000):
        result = with_fault("full", limit)
        assert result.returncode == 1
        assert "Traceback" not in result.stderr
        assert result.stderr.splitlines()[-1].startswith("alw: error:")
    assert not list(Path("shared").rglob(".partial-*"))
    assert_resumes_to(unbroken)


def test_two_commands_in_one_workspace(unbroken):
    commands = [subprocess.Popen([sys.executable, "-m", "al_workflows", *REPLAY]) for _ in range(2)]
    assert [process.wait() for process in commands] == [0, 0]
    assert al_workflows.runs(workspace="shared")["status"].tolist() == ["finished"]
    assert_resumes_to(unbroken)
