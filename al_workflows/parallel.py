"""Compiled kernels, and the threads that run them."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, cast


def kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a function with numba: cached on disk, and free of the GIL."""
    return _compile(function)


def vectorized_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a `kernel` whose sums may be reordered, so that they use vector instructions."""
    return _compile(function, fastmath={"reassoc", "contract"})


def inlined_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a small function into each kernel that calls it, so that the caller's loops vectorize."""
    return _compile(function, inline="always")


def _compile[Function: Callable[..., object]](function: Function, **options: Any) -> Function:
    from numba import njit

    return cast(Function, njit(cache=True, nogil=True, error_model="numpy", **options)(function))


def one_blas_thread() -> AbstractContextManager[object]:
    """Hold BLAS to one thread, since its rounding, and so a ranking, would depend on their number."""
    from threadpoolctl import threadpool_limits

    limits: AbstractContextManager[object] = threadpool_limits(1, user_api="blas")
    return limits


def usable_cores() -> int:
    """Return how many cores this process may use: its CPU quota, capped by OpenMP's and Slurm's."""
    from joblib import cpu_count

    caps = (
        os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE")
    )
    return min([int(cpu_count()), *(int(cap) for cap in caps if cap.isdigit() and int(cap) > 0)])


def thread_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], *, threads: int | None = None
) -> list[Result]:
    """Apply a function that releases the GIL to each item, in order, by default on all usable cores."""
    return list(thread_stream(function, items, threads=threads))


def thread_stream[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], *, threads: int | None = None
) -> Iterator[Result]:
    """Do what `thread_map` does, but yield each result when it is ready."""
    with ThreadPoolExecutor(threads or usable_cores()) as executor:
        yield from executor.map(function, items)


def slices(length: int, size: int) -> list[slice]:
    """Cut ``range(length)`` into consecutive slices of at most ``size``."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
