"""Copying a run to another store, and deleting one. Both follow the keys that its documents hold."""

import json
import re
from collections.abc import Iterable

from al_workflows.errors import InputError, unknown
from al_workflows.parallel import slices
from al_workflows.stores.archive import Archive
from al_workflows.stores.batches import get_orders
from al_workflows.stores.dft_documents import BatchDoc, CampaignDoc
from al_workflows.stores.embedded import Document
from al_workflows.stores.queries import attempt_key, run_names, runs_named

_KEY = re.compile(r'"([0-9a-f]{32})"')
_BLOB = re.compile(r'"([0-9a-f]{64}-\d+)"')
_NAMED = ("run", "campaign")
_KEYS_PER_QUERY = 5000


def copy_run(source: Archive, destination: Archive, name: str) -> tuple[int, int]:
    """Copy a run, study or campaign with all that it refers to. Return the number of documents and blobs."""
    roots = _roots(source, name)
    for root in (root for root in roots if root["alw"] in _NAMED):
        there = next(iter(_fetch(destination, [root["uuid"]])), None)
        if there and (
            there["study"] != root["study"] or len(there.get("rounds", ())) > len(root.get("rounds", ()))
        ):
            raise InputError(f"the destination has another or a later {root['alw']} named {root['name']!r}")
    documents = _reachable(source, roots)
    blobs = _blobs_of(documents.values())
    for blob in sorted(blobs):
        destination.blobs.put(source.blobs.get(blob))
    # A finished result is never replaced by an unfinished one, and the run appears last.
    kept = {
        doc["uuid"]
        for doc in _fetch(destination, documents)
        if doc.get("curves") or doc.get("energy") is not None
    }
    for document in sorted(documents.values(), key=lambda document: document["alw"] in _NAMED):
        if document["uuid"] not in kept:
            local = {"launchpad": None, "firework": None} if document["alw"] == "attempt" else {}
            destination.store.docs_store.update(document | local, key="uuid")
    return len(documents), len(blobs)


def delete_run(archive: Archive, name: str) -> tuple[int, int]:
    """Delete a run, study or campaign, and what only it uses. Return the number of documents and blobs."""
    roots, store = _roots(archive, name), archive.store.docs_store
    own = _reachable(archive, roots)
    others = [
        doc for doc in store.query({"alw": {"$exists": True, "$ne": "ranks"}}) if doc["uuid"] not in own
    ]
    others += [doc for doc in own.values() if doc["alw"] == "calculation"]
    # An unfinished run does not name its results yet, and may be using those of its data set.
    if any(doc["alw"] == "run" and not doc["curves"] and doc["dataset"] in own for doc in others):
        others += [doc for doc in own.values() if doc["alw"] not in (*_NAMED, "attempt", "ranks")]
    needed = _reachable(archive, others)
    doomed = own.keys() - needed.keys() | {root["uuid"] for root in roots}
    blobs = _blobs_of(own.values()) - _blobs_of(needed.values())

    archive.remove(root["uuid"] for root in roots)
    for host in (host for root in roots for host in root.get("hosts", ())):
        store.remove_docs({"hosts": host, "alw": {"$exists": False}})
    archive.remove(doomed)
    for blob in blobs:
        archive.blobs.remove(blob)
    return len(doomed), len(blobs)


def _roots(archive: Archive, name: str) -> list[Document]:
    runs = runs_named(archive, name)
    named = [*runs, *archive.search(CampaignDoc, name=name)]
    if not named:
        raise unknown("run", name, run_names(archive))
    roots = _fetch(archive, [*(doc.key for doc in named), attempt_key(name)])
    pages = archive.store.docs_store.query({"alw": "ranks", "run": {"$in": [run.name for run in runs]}})
    return [*roots, *map(_without_id, pages)]


def _reachable(archive: Archive, start: Iterable[Document]) -> dict[str, Document]:
    found: dict[str, Document] = {}
    frontier = list(start)
    while frontier:
        found |= {document["uuid"]: document for document in frontier}
        keys = {key for document in frontier for key in _keys_in(archive, document)}
        frontier = _fetch(archive, keys - found.keys())
    return found


def _keys_in(archive: Archive, document: Document) -> list[str]:
    if document["alw"] == "batch":
        orders = get_orders(archive, BatchDoc.model_validate(document))
        return [key for order in orders for key in (order.calculation, *order.references.values())]
    return [] if document["alw"] == "ranks" else _KEY.findall(json.dumps(document, default=str))


def _blobs_of(documents: Iterable[Document]) -> set[str]:
    return {blob for document in documents for blob in _BLOB.findall(json.dumps(document, default=str))}


def _fetch(archive: Archive, keys: Iterable[str]) -> list[Document]:
    wanted = sorted(keys)
    pages = (wanted[page] for page in slices(len(wanted), _KEYS_PER_QUERY))
    return [
        _without_id(doc) for page in pages for doc in archive.store.docs_store.query({"uuid": {"$in": page}})
    ]


def _without_id(document: Document) -> Document:
    return {name: value for name, value in document.items() if name != "_id"}
