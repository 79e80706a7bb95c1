"""Compiled kernels, and the threads that run them."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, cast

Item = TypeVar("Item")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., object])


def kernel(function: Function) -> Function:
    """Compile a function with numba: cached on disk, and free of the GIL.

    Kernels call only kernels of their own file, because numba's cache notices no change elsewhere.
    """
    from numba import njit

    return cast("Function", njit(cache=True, nogil=True, error_model="numpy")(function))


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
