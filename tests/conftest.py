import os
import sys
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import settings
from servers import Mongo

from al_workflows.cli.app import main
from al_workflows.sources.databases.catalog import DEMO_FILES

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """Keep every test away from the user's folders and store."""
    (tmp_path / "no-store.yaml").write_text("UID_TYPE: uuid4\n")
    monkeypatch.setenv("JOBFLOW_CONFIG_FILE", str(tmp_path / "no-store.yaml"))
    for name in ("ALW_WORKSPACE", "ALW_DEBUG", "JOBFLOW_JOB_STORE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DGLBACKEND", "pytorch")
    for name in ("ALW_CACHE", "ATOMGPTLAB_CACHE"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("ALW_TEST_DATA"):
        pytest.skip("ALW_TEST_DATA does not name the folder of real DFT data")
    return Path(os.environ["ALW_TEST_DATA"])


@pytest.fixture
def alloys():
    """400 demo materials; the first 300 are in the old release."""
    return pd.read_parquet(DEMO_FILES["demo"]).iloc[1700:2100].reset_index(drop=True)


@pytest.fixture
def alloys_file(alloys):
    alloys.to_parquet("alloys.parquet")
    alloys[["material_id"]].head(300).to_csv("old.csv", index=False)
    return "alloys.parquet"


@pytest.fixture
def computed(monkeypatch):
    """Record the kinds of features and the number of structures of each pass that a job makes."""
    from al_workflows.flows import featurizing

    passes, compute = [], featurizing.compute_features

    def recorded(materials, *kinds):
        passes.append((kinds, len(materials)))
        return compute(materials, *kinds)

    monkeypatch.setattr(featurizing, "compute_features", recorded)
    return passes


@pytest.fixture
def alw(monkeypatch, capsys):
    """Run the command in this process, and return its exit code, output and standard error."""

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["alw", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def mongo_port(tmp_path_factory):
    server = Mongo(tmp_path_factory.mktemp("mongo"))
    server.start()
    yield server.port
    server.close()
