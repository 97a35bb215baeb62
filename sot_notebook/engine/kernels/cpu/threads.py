"""Runs the tasks of a kernel on several cores.

After a matrix product, OpenBLAS's threads spin for a while, waiting for the next. A thread of ours
would have to be woken and then to compete with them, so a kernel borrows theirs where it can.
"""

import ctypes
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from importlib import import_module
from typing import Protocol


class Team(Protocol):
    work_per_thread: int
    """With less, in passes over an element, handing it over costs what it gains."""

    def size(self) -> int: ...

    def run(self, kernel: Callable[[bytes], None], tasks: Sequence[bytes], arrays: object) -> None:
        """Call `kernel` on each of at most `size()` tasks, which point into `arrays`."""


class BlasTeam:
    """The threads of the OpenBLAS that NumPy's wheels ship with."""

    work_per_thread = 1 << 15

    def __init__(self, numpy: ctypes.CDLL) -> None:
        self._count, self._spread = numpy.scipy_openblas_get_num_threads64_, numpy.gotoblas_pthread
        self._spread.argtypes = ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int

    def size(self) -> int:
        return int(self._count())

    def run(self, kernel: Callable[[bytes], None], tasks: Sequence[bytes], arrays: object) -> None:
        self._spread(len(tasks), kernel, b"".join(tasks), len(tasks[0]))


class PoolTeam:
    """Threads of our own, for a NumPy with any other BLAS."""

    work_per_thread = 1 << 19

    def __init__(self) -> None:
        chosen = os.environ.get("OMP_NUM_THREADS", "")
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self._size = int(chosen) if chosen.isdecimal() else cores or 1
        self._pool = ThreadPoolExecutor(max(self._size - 1, 1), "sot_notebook kernel")

    def size(self) -> int:
        return self._size

    def run(self, kernel: Callable[[bytes], None], tasks: Sequence[bytes], arrays: object) -> None:
        # Each job holds the arrays, which must outlive it if the wait below is interrupted.
        jobs = [self._pool.submit(lambda task, _: kernel(task), task, arrays) for task in tasks[1:]]
        kernel(tasks[0])
        wait(jobs)


@cache
def team() -> Team:
    # A lookup in NumPy's extension module also searches the libraries that it links to.
    numpy = ctypes.CDLL(import_module("numpy._core._multiarray_umath").__file__)
    if hasattr(numpy, "gotoblas_pthread") and hasattr(numpy, "scipy_openblas_get_num_threads64_"):
        return BlasTeam(numpy)
    return PoolTeam()


if hasattr(os, "register_at_fork"):
    # A forked child inherits a pool, but none of its threads.
    os.register_at_fork(after_in_child=team.cache_clear)
