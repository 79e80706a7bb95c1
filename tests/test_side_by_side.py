"""A local replay runs its rankings and fits in threads, with the results of one thread."""

import itertools
import signal
import subprocess
import sys
import threading

import pytest
from sklearn.linear_model import Ridge
from small import BOOSTER, ERROR, FOREST, NETWORK, PRUNE, QBC, VARIANCE, replay
from threadpoolctl import ThreadpoolController, threadpool_limits

import al_workflows
from al_workflows.errors import JobError
from al_workflows.flows import ReplayMaker
from al_workflows.models.spec import ModelSpec
from al_workflows.parallel import one_blas_thread, sharing_cores, usable_cores
from al_workflows.stores.sqlite import SQLiteStore

PATIENCE = 60
ENDLESS_FITS = """
import joblib, signal, time
from al_workflows.cli.app import main
from al_workflows.models.spec import ModelSpec

def fit(*arguments, seed):
    print("fitting", flush=True)
    time.sleep(1000)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background process ignores it
joblib.cpu_count, ModelSpec.fit = lambda: 2, fit
main()
"""


@pytest.fixture(autouse=True)
def _four_cores(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 4)
    for name in ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"):
        monkeypatch.delenv(name, raising=False)


def before_each_fit(monkeypatch, act):
    fit = ModelSpec.fit
    monkeypatch.setattr(ModelSpec, "fit", lambda self, *data, seed: act(self) or fit(self, *data, seed=seed))


def test_a_study_has_the_curves_of_one_core(alloys, monkeypatch):
    study = {"target": "e_form,bulk_modulus", "strategies": [PRUNE, QBC, VARIANCE, ERROR]}
    together = replay(alloys[:150], **study)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    alone = replay(alloys[:150], **study, workspace="alone")
    assert [run.curves for run in together.runs] == [run.curves for run in alone.runs]


def test_fits_overlap_and_writes_to_the_store_do_not(alloys, monkeypatch):
    meeting, met, fits = threading.Barrier(2), [], itertools.count()
    writing, update = threading.Lock(), SQLiteStore.update

    def meet(_):
        if next(fits) < 2:
            met.append(meeting.wait(PATIENCE))

    def write(*arguments, **options):
        assert writing.acquire(blocking=False)
        update(*arguments, **options)
        writing.release()

    before_each_fit(monkeypatch, meet)
    monkeypatch.setattr(SQLiteStore, "update", write)
    replay(alloys, strategies=[PRUNE], fractions=[0.5])
    assert sorted(met) == [0, 1]


def test_a_failure_names_its_job_and_leaves_the_others_nothing_to_write(alloys, monkeypatch):
    scoring, failed, stragglers = threading.Event(), threading.Event(), []

    def fail_or_wait(spec):
        if spec.name == FOREST.name:
            assert scoring.wait(PATIENCE)
            raise MemoryError("too large")
        stragglers.append(threading.current_thread())
        scoring.set()
        assert failed.wait(PATIENCE)

    with monkeypatch.context() as patch:
        before_each_fit(patch, fail_or_wait)
        with pytest.raises(JobError, match="'rank qbc' failed: MemoryError: too large"):
            replay(alloys, strategies=[QBC])
        writes = []
        patch.setattr(SQLiteStore, "update", lambda *arguments, **_: writes.append(arguments))
        failed.set()
        for thread in stragglers:
            thread.join(PATIENCE)
    assert not writes
    assert usable_cores() == 4
    replay(alloys, strategies=[QBC])
    assert al_workflows.runs()["status"].tolist() == ["finished"]


def test_an_interrupt_waits_for_no_fit(alloys_file):
    arguments = [sys.executable, "-c", ENDLESS_FITS, "replay", alloys_file, "--target", "e_form"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as command:
        try:
            assert command.stdout.readline().startswith("fitting")
            command.send_signal(signal.SIGINT)
            assert "Traceback" not in command.communicate(timeout=PATIENCE)[1]
        finally:
            command.kill()
    assert command.returncode == 130


@pytest.mark.parametrize(
    ("model", "n_materials", "at_once"),
    [(BOOSTER, 100, 4), (BOOSTER, 200_000, 2), (BOOSTER, 300_000, 1), (Ridge(), 100, 1), (NETWORK, 100, 1)],
)
def test_large_data_sets_networks_and_users_models_take_turns(model, n_materials, at_once):
    plan = ReplayMaker(models=[model]).side_by_side(n_materials)
    assert (plan.at_once if plan else 1) == at_once


def test_tasks_divide_the_cores():
    with sharing_cores(), sharing_cores():
        assert usable_cores() == 2
    assert usable_cores() == 4


def test_blas_keeps_one_thread_until_the_last_holder_leaves():
    def threads():
        return {library["num_threads"] for library in ThreadpoolController().select(user_api="blas").info()}

    first, second = one_blas_thread(), one_blas_thread()
    with threadpool_limits(2, user_api="blas"):
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert threads() == {1}
        assert threads() == {2}
