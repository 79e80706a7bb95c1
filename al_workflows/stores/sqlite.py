"""A maggma store in one SQLite file."""

import json
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bson import json_util
from monty.json import jsanitize
from pydash import get

from al_workflows.errors import StoreError
from al_workflows.stores.embedded import Document, EmbeddedStore, wanted_strings

FORMAT_VERSION = 1
_PATIENCE = 120  # seconds to wait for another process's lock


class SQLiteStore(EmbeddedStore):
    """Documents as JSON rows. It survives a kill, and processes on one machine can share it.

    Parameters
    ----------
    path
        The database file; it and its folder are made on the first connection.
    **kwargs
        Passed to `maggma.core.Store`.
    """

    def __init__(self, path: str | Path, **kwargs: Any) -> None:
        self.path = str(Path(path).expanduser().absolute())
        self.kwargs = kwargs
        self._connection: sqlite3.Connection | None = None
        self._indexed: set[str] = set()
        super().__init__(**kwargs)

    @property
    def name(self) -> str:
        return f"sqlite://{self.path}"

    def connect(self, force_reset: bool = False) -> None:
        if self._connection is not None and not force_reset:
            return
        self.close()
        Path(self.path).parent.mkdir(parents=True, exist_ok=True)
        self._connection = sqlite3.connect(
            self.path, timeout=_PATIENCE, isolation_level=None, check_same_thread=False
        )
        self._use_write_ahead_log()
        (version,) = self._database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise StoreError(f"{self.path} has store format {version}: upgrade al-workflows to open it")
        if version == 0:
            with self._transaction() as database:
                database.execute(
                    "CREATE TABLE IF NOT EXISTS documents (id INTEGER PRIMARY KEY, body TEXT NOT NULL)"
                )
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        self.ensure_index(self.key)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection = None
        self._indexed.clear()

    def update(self, docs: list[Document] | Document, key: list[str] | str | None = None) -> None:
        fields = self._key_fields(key)
        self.ensure_index(fields[0])
        with self._transaction() as database:
            for given in docs if isinstance(docs, list) else [docs]:
                document = jsanitize(given, allow_bson=True, recursive_msonable=True)
                if self.validator and not self.validator.is_valid(document):
                    raise ValueError(self.validator.validation_errors(document))
                row, _ = next(self._matches({field: get(document, field) for field in fields}), (None, None))
                body = json_util.dumps(document)
                if row is None:
                    database.execute("INSERT INTO documents (body) VALUES (?)", [body])
                else:
                    database.execute("UPDATE documents SET body = ? WHERE id = ?", [body, row])

    def remove_docs(self, criteria: Document) -> None:
        with self._transaction() as database:
            database.executemany(
                "DELETE FROM documents WHERE id = ?", [[row] for row, _ in self._matches(criteria)]
            )

    def ensure_index(self, key: str, unique: bool = False) -> bool:
        """Index a top-level field; a nested one is not indexed."""
        if not key.isidentifier():
            return False
        if unique or key not in self._indexed:
            kind = "UNIQUE INDEX" if unique else "INDEX"
            self._database.execute(
                f'CREATE {kind} IF NOT EXISTS "{kind} {key}" ON documents ({_value_of(key)})'
            )
            self._indexed.add(key)
        return True

    def _candidates(self, criteria: Document) -> Iterator[tuple[int, Document]]:
        clause, values = "", []
        for field in sorted((f for f in criteria if f in self._indexed), key=lambda field: field != self.key):
            wanted = [criteria[field]] if type(criteria[field]) is int else wanted_strings(criteria[field])
            if wanted is not None:
                # An array, whose JSON starts with "[", may hold a wanted value: the matcher decides.
                value = _value_of(field)
                is_array = f"{value} >= '[' AND {value} < '\\'"
                clause = f"WHERE {value} IN (SELECT value FROM json_each(?)) OR ({is_array})"
                values = [json.dumps(wanted)]
                break
        rows = self._database.execute(f"SELECT id, body FROM documents {clause}", values).fetchall()
        return ((row, json_util.loads(body)) for row, body in sorted(rows))

    @property
    def _database(self) -> sqlite3.Connection:
        if self._connection is None:
            raise StoreError(f"connect to {self.name} before using it")
        return self._connection

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._database as database:
            database.execute("BEGIN IMMEDIATE")
            yield database

    def _use_write_ahead_log(self) -> None:
        # SQLite does not wait for this one lock, and two processes may be creating the file.
        deadline = time.monotonic() + _PATIENCE
        while True:
            try:
                self._database.execute("PRAGMA journal_mode = WAL")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
            else:
                return


def _value_of(field: str) -> str:
    return f"json_extract(body, '$.{field}')"
