"""Cholesky factors and their solvers, in single precision and free of the GIL.

SciPy's Python wrappers hold the GIL, so threads would take turns. These call the same routines through its
Cython interface.
"""

import ctypes

import numpy as np
import scipy
from numba.extending import get_cython_function_address

from al_workflows.arrays import Floats

_INTEGER = (
    np.int64 if scipy.show_config("dicts")["Build Dependencies"]["blas"]["cython blas ilp64"] else np.int32
)


def cholesky_in_place(symmetric: Floats) -> Floats:
    """Read a matrix's upper triangle, and return its transpose with the Cholesky factor in the lower one."""
    lower = np.asfortranarray(symmetric.T, np.float32)
    _call("spotrf", b"L", len(lower), lower, len(lower) or 1)
    return lower


def whiten(lower: Floats, columns: Floats) -> Floats:
    """Return the factor's inverse times a vector or some columns."""
    return _solve("strtrs", lower, columns, b"N", b"N")


def solve(lower: Floats, columns: Floats) -> Floats:
    """Return the inverse of the factorized matrix times a vector or some columns."""
    return _solve("spotrs", lower, columns)


def _solve(routine: str, lower: Floats, columns: Floats, *flags: bytes) -> Floats:
    size, result = len(columns), np.array(columns, np.float32, order="F")
    if lower.shape != (size, size):
        raise ValueError(f"a factor of shape {lower.shape} cannot solve for {size} rows")
    if size:
        matrix = np.asfortranarray(lower, np.float32)
        _call(routine, b"L", *flags, size, result.size // size, matrix, size, result, size)
    return result


def _call(routine: str, *arguments: bytes | int | Floats) -> None:
    """Pass every argument by reference, and then the status, as Fortran does."""
    status = np.zeros((), _INTEGER)
    arrays = [np.asarray(each, _INTEGER if isinstance(each, int) else None) for each in (*arguments, status)]
    address = get_cython_function_address("scipy.linalg.cython_lapack", routine)
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arrays))(address)(*(each.ctypes.data for each in arrays))
    if status:
        raise np.linalg.LinAlgError(f"LAPACK's {routine} failed with status {status}")
