"""Results in a jobflow `JobStore`, found again by their keys."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, is_dataclass
from functools import cache
from hashlib import sha256
from importlib.metadata import distributions
from typing import Any

from al_workflows.errors import StoreError, without_credentials
from al_workflows.models.spec import code_version
from al_workflows.stores.blobs import Blobs
from al_workflows.stores.documents import FORMAT_VERSION, Result


def make_key(method: str, *inputs: object) -> str:
    """Hash a method, named with its version, together with everything that its result depends on."""
    text = json.dumps([method, *inputs], sort_keys=True, default=_settings_of)
    return sha256(text.encode()).hexdigest()[:32]


def fit_key(method: str, *inputs: object) -> str:
    """Return the key of a result that rests on a fit, and so on the models' and libraries' versions."""
    return make_key(method, "models 3", _library_versions(), *inputs)


@cache
def _library_versions() -> list[str]:
    names = ("scikit-learn", "xgboost", "xgboost-cpu")
    return [found.version for name in names for found in distributions(name=name)]


def _settings_of(value: Any) -> list[object]:
    if not is_dataclass(value) or isinstance(value, type):
        raise TypeError(f"{value!r} cannot be part of a key")
    kind = type(value)
    is_ours = kind.__module__.startswith("al_workflows.")
    return [kind.__name__, asdict(value), "" if is_ours else code_version([kind])]


class Archive:
    """Documents go to the job store's own collection, and blobs to its additional store ``data``.

    A document is written after its blobs, so a result appears whole or not at all.
    """

    def __init__(self, store: Any) -> None:
        self.store = store
        try:
            self.blobs = Blobs(self.store.additional_stores["data"])
        except KeyError:
            raise StoreError(
                "the jobflow store has no additional store named 'data' for tables and models: "
                "add one to jobflow.yaml, or use --workspace"
            ) from None

    def connect(self) -> None:
        """Connect to the store, and index its keys."""
        self.store.connect()
        self.store.ensure_index("uuid")
        self.blobs.store.ensure_index("blob_uuid")

    def find[Doc: Result](self, kind: type[Doc], key: str) -> Doc | None:
        """Return the result with this key, if there is one."""
        return next(iter(self.search(kind, uuid=key)), None)

    def get[Doc: Result](self, kind: type[Doc], key: str) -> Doc:
        """Return the result with this key, which must exist."""
        if (found := self.find(kind, key)) is None:
            raise StoreError(
                f"the store {without_credentials(self.store.docs_store.name)} has no {kind.kind} with the "
                f"key {key}. A worker must be given the submitter's store, in JOBFLOW_CONFIG_FILE"
            )
        return found

    def search[Doc: Result](self, kind: type[Doc], **criteria: object) -> list[Doc]:
        """Return the results of one kind whose fields have these values."""
        if "uuid" not in criteria:
            self.store.docs_store.ensure_index("alw")
        stored = list(self.store.docs_store.query({**criteria, "alw": kind.kind}))
        if (newest := max((document["format_version"] for document in stored), default=0)) > FORMAT_VERSION:
            raise StoreError(f"the store holds results in format {newest}: upgrade al-workflows to open them")
        return [kind.model_validate(document) for document in stored]

    def put[Doc: Result](self, result: Doc) -> Doc:
        """Store a result, replacing any with the same key."""
        document = {"uuid": result.key, "index": 1, "alw": result.kind, **result.model_dump(mode="json")}
        self.store.docs_store.update(document, key="uuid")
        return result

    def remove(self, keys: Iterable[str]) -> None:
        """Delete some results, but not their blobs."""
        self.store.docs_store.remove_docs({"uuid": {"$in": list(keys)}})

    def once[Doc: Result](self, kind: type[Doc], key: str, compute: Callable[[], Doc]) -> Doc:
        """Return the result with this key, computing and storing it only if it is missing."""
        return self.find(kind, key) or self.put(compute())
