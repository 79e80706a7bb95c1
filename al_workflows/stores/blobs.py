"""Bulk data in any maggma store, addressed by its content."""

from base64 import b64decode, b64encode
from hashlib import sha256

import pyarrow as pa
from maggma.core import Store

from al_workflows.errors import StoreError
from al_workflows.parallel import slices
from al_workflows.stores.folder import FolderStore

# Small enough for a MongoDB document, even in base64.
_PIECE_BYTES = 8 * 2**20


class Blobs:
    """Immutable byte strings and Arrow tables. A blob's key is its SHA-256 and its number of pieces."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def put(self, content: bytes | memoryview) -> str:
        """Store bytes, and return their key."""
        pieces = slices(len(content), _PIECE_BYTES)
        key = f"{sha256(content).hexdigest()}-{len(pieces)}"
        for number, piece in enumerate(pieces):
            name = f"{key}-{number}"
            if not self.store.count({"blob_uuid": name}):
                # maggma's GridFS store keeps JSON, which cannot hold bytes.
                data = (
                    content[piece]
                    if isinstance(self.store, FolderStore)
                    else b64encode(content[piece]).decode()
                )
                # jobflow makes these two fields searchable, and an S3 store then insists on them.
                document = {"blob_uuid": name, "data": data, "job_uuid": key, "job_index": number}
                self.store.update(document, key="blob_uuid")
        return key

    def get(self, key: str) -> bytes:
        """Return the bytes of a key, verified."""
        digest, n_pieces = key.split("-")
        found = (self.store.query_one({"blob_uuid": f"{key}-{number}"}) for number in range(int(n_pieces)))
        pieces = (piece["data"] for piece in found if piece is not None)
        content = b"".join(b64decode(data) if isinstance(data, str) else data for data in pieces)
        if sha256(content).hexdigest() != digest:
            raise StoreError(
                f"the stored blob {key} is missing or damaged: restore it, or use another workspace"
            )
        return content

    def remove(self, key: str) -> None:
        """Delete a blob, if it is there."""
        wholly = {"remove_s3_object": True} if hasattr(self.store, "s3_bucket") else {}
        for number in range(int(key.split("-")[1])):
            self.store.remove_docs({"blob_uuid": f"{key}-{number}"}, **wholly)

    def put_table(self, table: pa.Table) -> str:
        """Store a table in Arrow's IPC format, and return its key."""
        table = table.replace_schema_metadata().combine_chunks()
        sink = pa.BufferOutputStream()
        with pa.ipc.new_file(
            sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")
        ) as writer:
            writer.write_table(table)
        return self.put(memoryview(sink.getvalue()))

    def get_table(self, key: str) -> pa.Table:
        """Return the table of a key."""
        return pa.ipc.open_file(self.get(key)).read_all()
