"""Features kept per structure, so that a new release costs only its new materials."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from al_workflows.arrays import Ints, Mask, column_to_matrix, matrix_to_column
from al_workflows.errors import StoreError
from al_workflows.features.table import Features
from al_workflows.stores.archive import Archive, make_key
from al_workflows.stores.documents import FeatureShardDoc

type Hashes = pa.Array | pa.ChunkedArray


class FeatureCache:
    """The stored features of one method, looked up by `Materials.structure_hashes`."""

    def __init__(self, archive: Archive, method: str) -> None:
        self.archive = archive
        self.method = method

    def key_of(self, hashes: Hashes) -> str:
        """Return the key of the shard that would hold exactly these structures."""
        return make_key("feature shard 1", self.method, b"".join(hashes.to_pylist()).hex())

    def add(self, hashes: Hashes, features: Features) -> FeatureShardDoc:
        """Store a shard. Failures are kept too, so that they are not tried again."""
        values = features.values
        rows = {
            "features": pa.array(values, pa.large_binary()) if values.ndim == 1 else matrix_to_column(values),
            "reason": pa.array(features.reasons, pa.string()),
        }
        return self.archive.put(
            FeatureShardDoc(
                key=self.key_of(hashes),
                method=self.method,
                labels=list(features.labels),
                hashes=self.archive.blobs.put_table(pa.table({"structure_hash": hashes})),
                rows=self.archive.blobs.put_table(pa.table(rows)),
            )
        )

    def shards_of(self, hashes: Hashes) -> list[str]:
        """Return the keys of the shards that hold these structures."""
        return [shard.key for shard, _, _ in self._locate(hashes)]

    def lacks(self, hashes: Hashes) -> Mask:
        """Mark the structures that no shard holds."""
        missing = np.ones(len(hashes), bool)
        for _, wanted, _ in self._locate(hashes):
            missing[wanted] = False
        return missing

    def read(self, hashes: Hashes, *, dtype: type[np.floating] | None = None) -> Features:
        """Return the features of one or more structures, all of which must be in the cache."""
        located = list(self._locate(hashes))
        if not located or sum(len(wanted) for _, wanted, _ in located) < len(hashes):
            raise StoreError(f"the store lacks features of the method {self.method}")
        labels = tuple(located[0][0].labels)
        values, reasons = np.empty(0), np.empty(len(hashes), object)
        for shard, wanted, held in located:
            rows = self.archive.blobs.get_table(shard.rows)
            column = rows["features"].take(held)
            own = column.to_numpy() if column.type == pa.large_binary() else column_to_matrix(column)
            if not len(values):
                values = np.empty((len(hashes), *own.shape[1:]), dtype or own.dtype)
            values[wanted] = own
            reasons[wanted] = rows["reason"].to_numpy()[held]
        return Features(labels, values, reasons)

    def _locate(self, hashes: Hashes) -> Iterator[tuple[FeatureShardDoc, Ints, Ints]]:
        """Yield each useful shard, the positions in ``hashes`` that it serves, and its rows for them."""
        shards = self.archive.search(FeatureShardDoc, method=self.method)
        if not shards:
            return
        known = [self.archive.blobs.get_table(shard.hashes) for shard in shards]
        starts = np.cumsum([0, *map(len, known)])
        found = pc.index_in(hashes, pa.concat_tables(known)["structure_hash"]).fill_null(-1).to_numpy()
        order = np.argsort(found)
        bounds = np.searchsorted(found[order], starts)
        for shard, start, first, last in zip(shards, starts, bounds, bounds[1:], strict=False):
            if last > first:
                yield shard, order[first:last], found[order[first:last]] - start
