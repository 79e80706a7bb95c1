import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import datetime
from pathlib import Path
from uuid import uuid4

import numpy as np
import pytest
from maggma.core import Sort
from maggma.stores import GridFSStore, MongoStore

from al_workflows import StoreError
from al_workflows.stores.blobs import Blobs
from al_workflows.stores.folder import FolderStore
from al_workflows.stores.sqlite import SQLiteStore

DOCUMENTS = [
    {"task_id": "a", "n": 3, "tags": ["x", "y"], "meta": {"run": "r1"}},
    {"task_id": "b", "n": 1, "tags": "x", "meta": {"run": "r2"}},
    {"task_id": "it's/../$c", "n": 2, "tags": [], "meta": {"run": "r1"}},
]


@pytest.fixture(params=["sqlite", "folder", "mongo"])
def store(request):
    if request.param == "mongo":
        made = MongoStore("test", uuid4().hex, "127.0.0.1", request.getfixturevalue("mongo_port"))
    else:
        made = SQLiteStore("store.sqlite") if request.param == "sqlite" else FolderStore("folder")
    with made:
        made.ensure_index("tags")
        made.ensure_index("n")
        made.update([dict(document) for document in DOCUMENTS])
        yield made


@pytest.mark.parametrize(
    ("criteria", "expected"),
    [
        (None, [1, 2, 3]),
        ({"task_id": "it's/../$c"}, [2]),
        ({"task_id": {"$in": ["a", "b", "a", "z"]}}, [1, 3]),
        ({"task_id": {"$in": ["a", "b"], "$ne": "a"}}, [1]),
        ({"tags": "x"}, [1, 3]),
        ({"n": 2}, [2]),
        ({"n": {"$gte": 2}, "meta.run": "r1"}, [2, 3]),
        ({"$or": [{"n": 1}, {"tags": {"$size": 0}}]}, [1, 2]),
        ({"absent": {"$exists": True}}, []),
    ],
)
def test_queries_agree_with_mongodb(store, criteria, expected):
    assert sorted(document["n"] for document in store.query(criteria)) == expected
    assert store.count(criteria) == len(expected)


def test_sorting_paging_projection_and_groups(store):
    (found,) = store.query(properties=["meta.run", "n"], sort={"n": Sort.Descending}, skip=1, limit=1)
    found.pop("_id", None)
    assert found == {"n": 2, "meta": {"run": "r1"}}
    assert sorted(store.distinct("meta.run")) == ["r1", "r2"]
    assert sorted(len(group) for _, group in store.groupby("meta.run")) == [1, 2]


def test_update_replaces_and_remove_removes(store):
    store.update({"task_id": "a", "n": 9})
    store.remove_docs({"n": 1})
    assert sorted(document["n"] for document in store.query()) == [2, 9]
    assert "tags" not in store.query_one({"task_id": "a"})


def test_sqlite_keeps_dates_and_bytes_and_writes_a_batch_whole():
    document = {"task_id": 1, "when": datetime(2027, 1, 2), "raw": b"\xff", "big": float("inf")}
    with SQLiteStore("store.sqlite") as store:
        store.update(document)
        store.ensure_index("n", unique=True)
        with pytest.raises(sqlite3.IntegrityError):
            store.update([{"task_id": 2, "n": 1}, {"task_id": 3, "n": 1}])
    with SQLiteStore.from_dict(store.as_dict()) as reopened:
        assert list(reopened.query()) == [document]


def test_an_upsert_among_a_hundred_thousand_reads_only_its_own_row():
    with SQLiteStore("store.sqlite") as store:
        store.update([{"task_id": str(number)} for number in range(100_000)])
        steps = []
        store._database.set_progress_handler(lambda: steps.append(1), 100)
        store.update({"task_id": "2500", "n": 1})
        assert list(store.query({"task_id": "2500"})) == [{"task_id": "2500", "n": 1}]
        assert len(steps) < 5
        assert store.count() == 100_000


def test_concurrent_writers_lose_and_repeat_nothing():
    script = (
        "import sys; from al_workflows.stores.sqlite import SQLiteStore\n"
        "with SQLiteStore('shared.sqlite') as store:\n"
        "    for n in range(200): store.update([{'task_id': n}, {'task_id': f'{sys.argv[1]}{n}'}])"
    )
    writers = [subprocess.Popen([sys.executable, "-c", script, name]) for name in "ab"]
    assert [writer.wait() for writer in writers] == [0, 0]
    with SQLiteStore("shared.sqlite") as store:
        assert store.count() == len({document["task_id"] for document in store.query()}) == 600


def test_a_newer_store_is_refused():
    with closing(sqlite3.connect("store.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with closing(SQLiteStore("store.sqlite")) as store, pytest.raises(StoreError, match="format 99"):
        store.connect()


@pytest.mark.parametrize("kind", [FolderStore, MongoStore, GridFSStore])
def test_a_blob_may_exceed_sixteen_megabytes(kind, request):
    place = (
        ["folder"]
        if kind is FolderStore
        else ["test", uuid4().hex, "127.0.0.1", request.getfixturevalue("mongo_port")]
    )
    content = np.random.default_rng(0).bytes(20 * 2**20)
    with kind(*place, key="blob_uuid") as store:
        key = Blobs(store).put(content)
        assert Blobs(store).put(content) == key
        assert Blobs(store).get(key) == content
        assert store.count() == 3


def test_a_damaged_blob_is_never_returned():
    with FolderStore("folder", key="blob_uuid") as store:
        key = Blobs(store).put(b"features")
        (file,) = Path("folder").iterdir()
        file.write_bytes(file.read_bytes().replace(b"features", b"feathers"))
        with pytest.raises(StoreError, match="damaged"):
            Blobs(store).get(key)
