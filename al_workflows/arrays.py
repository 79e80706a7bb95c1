"""Array types and helpers, and matrices as Arrow columns."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.signedinteger[Any]]
Mask = NDArray[np.bool_]
Bytes = NDArray[np.uint8]


def matrix_to_column(matrix: Floats) -> pa.Array:
    """Wrap a matrix as a column with one fixed-size list per row."""
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel()), matrix.shape[1])


def column_to_matrix(column: pa.ChunkedArray) -> Floats:
    """Undo `matrix_to_column`."""
    whole = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    matrix: Floats = whole.flatten().to_numpy().reshape(len(column), column.type.list_size)
    return matrix


def row_hashes(matrix: Floats) -> NDArray[np.uint64]:
    """Return a 64-bit hash of each row, equal for rows that are equal in single precision."""
    multipliers = np.random.default_rng(0).integers(2**64, size=matrix.shape[1], dtype=np.uint64)
    bits = np.ascontiguousarray(matrix, np.float32).view(np.uint32)
    hashes: NDArray[np.uint64] = np.einsum("ij,j->i", bits, multipliers, dtype=np.uint64)
    return hashes


def rmse(errors: Floats) -> float:
    """Return the root of the mean squared error."""
    return float(np.sqrt(np.mean(errors**2)))
