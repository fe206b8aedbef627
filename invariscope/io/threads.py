"""Work on the cores that this process really has."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import psutil
import threadpoolctl

A = TypeVar("A")
B = TypeVar("B")
MOST_THREADS = 16


def cores() -> int:
    """Count the cores that this process may use. A launcher or a container may allow fewer than the machine has."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


def in_parallel(function: Callable[[A], B], items: Iterable[A], threads: int = MOST_THREADS) -> Iterator[B]:
    """Apply a function to items on threads, and yield the results in order. Only a few items are under way at a time.

    This speeds up work that releases the interpreter's lock, as NumPy and Pillow do.
    """
    rest = iter(items)
    threads = max(1, min(threads, cores()))
    if threads == 1:
        yield from map(function, rest)
        return
    with ThreadPoolExecutor(threads) as pool:
        while some := list(itertools.islice(rest, 16 * threads)):
            yield from pool.map(function, some)


def blas_on_one_thread() -> AbstractContextManager[object]:
    """Keep each product of matrices to one thread within a `with`, while our own threads fill the cores."""
    limit: AbstractContextManager[object] = thread_pools().limit(limits=1, user_api="blas")
    return limit


@functools.cache
def thread_pools() -> Any:
    """Find the BLAS libraries whose threads can be limited. That is slow, so it is done once."""
    return threadpoolctl.ThreadpoolController()
