"""Compiled kernels, and the threads that run them."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

Item = TypeVar("Item")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., object])


def kernel(function: Function) -> Function:
    """Compile a function with numba: cached on disk, and free of the GIL.

    Kernels call only kernels of their own file, because numba's cache notices no change elsewhere.
    """
    return _compile(function, fastmath=False)


def vectorized_kernel(function: Function) -> Function:
    """Compile a `kernel` whose sums may be reordered, so that they use vector instructions."""
    return _compile(function, fastmath={"reassoc", "contract"})


def _compile(function: Function, fastmath: bool | set[str]) -> Function:
    from numba import njit

    options: dict[str, Any] = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": fastmath}
    return cast("Function", njit(**options)(function))


def one_blas_thread() -> AbstractContextManager[object]:
    """Hold BLAS to one thread, since its rounding, and so a ranking, would depend on their number."""
    from threadpoolctl import threadpool_limits

    limits: AbstractContextManager[object] = threadpool_limits(1, user_api="blas")
    return limits


def usable_cores() -> int:
    """Return how many cores this process may use: its CPU quota, capped by ``OMP_NUM_THREADS``."""
    from joblib import cpu_count

    cores: int = cpu_count()
    cap = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(cap)) if cap.isdigit() and int(cap) > 0 else cores


def thread_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Apply a function that releases the GIL to each item, on all usable cores, keeping the order."""
    with ThreadPoolExecutor(usable_cores()) as threads:
        return list(threads.map(function, items))


def slices(length: int, size: int) -> list[slice]:
    """Cut ``range(length)`` into consecutive slices of at most ``size``."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
