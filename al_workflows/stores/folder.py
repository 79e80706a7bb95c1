"""A maggma store for bulk data: one file per document."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgpack

from al_workflows.atomic import replacing
from al_workflows.errors import StoreError
from al_workflows.stores.embedded import Document, EmbeddedStore, wanted_strings

_SUFFIX = ".v1.msgpack"


class FolderStore(EmbeddedStore):
    """Documents as MessagePack files, named by their key. Only a look-up by key is quick.

    Parameters
    ----------
    path
        The folder; it is made on the first connection.
    **kwargs
        Passed to `maggma.core.Store`.
    """

    def __init__(self, path: str | Path, **kwargs: Any) -> None:
        self.path = str(Path(path).expanduser().absolute())
        self.kwargs = kwargs
        super().__init__(**kwargs)

    @property
    def name(self) -> str:
        return f"folder://{self.path}"

    def connect(self, force_reset: bool = False) -> None:
        Path(self.path).mkdir(parents=True, exist_ok=True)

    def close(self) -> None:
        """Do nothing: no file stays open."""

    def update(self, docs: list[Document] | Document, key: list[str] | str | None = None) -> None:
        if self._key_fields(key) != [self.key]:
            raise ValueError(f"{self.name} is keyed by {self.key!r}, not by {key!r}")
        for document in docs if isinstance(docs, list) else [docs]:
            with replacing(self._file(document[self.key])) as scratch:
                scratch.write_bytes(msgpack.packb(document, default=str))

    def remove_docs(self, criteria: Document) -> None:
        for file, _ in self._matches(criteria):
            file.unlink(missing_ok=True)

    def ensure_index(self, key: str, unique: bool = False) -> bool:
        return bool(key == self.key)

    def _candidates(self, criteria: Document) -> Iterator[tuple[Path, Document]]:
        keys = wanted_strings(criteria.get(self.key))
        for file in sorted(Path(self.path).glob(f"*{_SUFFIX}")) if keys is None else map(self._file, keys):
            try:
                yield file, msgpack.unpackb(file.read_bytes())
            except FileNotFoundError:
                continue
            except ValueError as error:
                raise StoreError(f"{file} is damaged: restore it, or use another workspace") from error

    def _file(self, key: object) -> Path:
        return Path(self.path, quote(str(key), safe="") + _SUFFIX)
