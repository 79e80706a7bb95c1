"""What the two serverless stores share: MongoDB's query language over their own documents."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import mongomock_ng
from maggma.core import Sort, Store
from maggma.stores import MemoryStore
from mongomock_ng.filtering import filter_applies

Document = dict[str, Any]


class EmbeddedStore(Store):
    """A maggma store that narrows a query by its own index, then applies a Mongo query matcher."""

    groupby = MemoryStore.groupby

    @abstractmethod
    def _candidates(self, criteria: Document) -> Iterable[tuple[Any, Document]]:
        """Yield the address and content of at least every document that meets the criteria."""

    @property
    def _collection(self) -> None:
        raise NotImplementedError(f"{type(self).__name__} has no pymongo collection")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, EmbeddedStore) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def count(self, criteria: Document | None = None) -> int:
        return sum(1 for _ in self._matches(criteria))

    def query(
        self,
        criteria: Document | None = None,
        properties: Document | list[str] | None = None,
        sort: dict[str, Sort | int] | None = None,
        skip: int = 0,
        limit: int = 0,
    ) -> Iterator[Document]:
        documents: Iterable[Document] = (document for _, document in self._matches(criteria))
        if properties or sort:
            scratch: Any = mongomock_ng.MongoClient().scratch.documents
            for document in documents:
                scratch.insert_one(document)
            fields = dict.fromkeys(properties, 1) if isinstance(properties, list) else properties or {}
            order = [(field, Sort(direction).value) for field, direction in (sort or {}).items()]
            documents = scratch.find({}, {"_id": 0, **fields}, sort=order or None)
        return islice(documents, skip, skip + limit if limit else None)

    def _matches(self, criteria: Document | None) -> Iterator[tuple[Any, Document]]:
        criteria = criteria or {}
        return (found for found in self._candidates(criteria) if filter_applies(criteria, found[1]))

    def _key_fields(self, key: list[str] | str | None) -> list[str]:
        return key if isinstance(key, list) else [key or self.key]


def wanted_strings(condition: Any) -> list[str] | None:
    """Return the strings that a condition on one field accepts, or None if it is not that simple."""
    values = condition["$in"] if isinstance(condition, dict) and "$in" in condition else [condition]
    return list(dict.fromkeys(values)) if all(isinstance(value, str) for value in values) else None
