"""The progress of unfinished fits, in the store."""

from al_workflows.errors import StoreError
from al_workflows.stores.archive import Archive, make_key
from al_workflows.stores.documents import CheckpointDoc


class StoredCheckpoints:
    """Keeps only the latest state of each fit."""

    def __init__(self, archive: Archive) -> None:
        self.archive = archive

    def load(self, key: str) -> bytes | None:
        found = self._find(key)
        try:
            return None if found is None else self.archive.blobs.get(found.state)
        except StoreError:  # a second worker on the same fit has just replaced it
            return None

    def save(self, key: str, state: bytes) -> None:
        earlier = self._find(key)
        latest = self.archive.put(CheckpointDoc(key=_stored(key), state=self.archive.blobs.put(state)))
        if earlier and earlier.state != latest.state:
            self.archive.blobs.remove(earlier.state)

    def discard(self, key: str) -> None:
        if found := self._find(key):
            self.archive.remove([found.key])
            self.archive.blobs.remove(found.state)

    def _find(self, key: str) -> CheckpointDoc | None:
        return self.archive.find(CheckpointDoc, _stored(key))


def _stored(key: str) -> str:
    return make_key("checkpoint 1", key)
