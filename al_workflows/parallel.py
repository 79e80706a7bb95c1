"""Compiled kernels, and the threads that run them."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from threading import Lock
from typing import Any, cast

_LOCK, _BLAS_LIMITS = Lock(), ExitStack()
_n_limiting_blas = _n_sharing_cores = 0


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


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread, since its rounding, and so a ranking, would depend on their number.

    The limit is the whole process's, so only the last thread to leave lifts it.
    """
    from threadpoolctl import threadpool_limits

    global _n_limiting_blas
    with _LOCK:
        _BLAS_LIMITS.enter_context(threadpool_limits(1, user_api="blas"))
        _n_limiting_blas += 1
    try:
        yield
    finally:
        with _LOCK:
            _n_limiting_blas -= 1
            if not _n_limiting_blas:
                _BLAS_LIMITS.close()


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Count as one of the tasks among which `usable_cores` divides the cores."""
    global _n_sharing_cores
    with _LOCK:
        _n_sharing_cores += 1
    try:
        yield
    finally:
        with _LOCK:
            _n_sharing_cores -= 1


def usable_cores() -> int:
    """Return a task's share of this process's cores: its CPU quota, capped by OpenMP's and Slurm's."""
    from joblib import cpu_count

    caps = (
        os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE")
    )
    cores = min([int(cpu_count()), *(int(cap) for cap in caps if cap.isdigit() and int(cap) > 0)])
    return math.ceil(cores / max(1, _n_sharing_cores))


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
