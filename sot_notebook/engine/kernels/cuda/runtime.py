"""Compiling and launching through numba. Everything runs on the default stream, in order.

Kernels take only flat device arrays, numbers and tuples of integers. Their integer arithmetic is
all in int64, because numba makes a float of a signed and an unsigned 64-bit integer.
"""

import warnings
from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numba import config, cuda

from sot_notebook.engine.ops.table import Shape

Flat: TypeAlias = Any
"""A numba device array with one axis."""
_Function = TypeVar("_Function", bound=Callable[..., Any])

SIMULATED = bool(config.ENABLE_CUDASIM)
THREADS = 256
"""The most in a block. A power of two."""
BLOCKS = 4096
"""Enough to fill a GPU. Past this, each thread takes several elements."""


def _import_array_support() -> None:
    """numba-cuda 0.30 reads `np.row_stack`, which NumPy 2.5 dropped, as it loads one module.

    That would be at the first compile. Load it now, with the name there only for the while.
    """
    if SIMULATED or cuda.implementation != "NVIDIA" or "row_stack" in vars(np):
        return
    vars(np)["row_stack"] = np.vstack
    try:
        import_module("numba.cuda.np.arrayobj")
    finally:
        del vars(np)["row_stack"]


_import_array_support()


class Kernel:
    """A CUDA kernel, compiled at the first launch with each set of argument types."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.dispatcher = cuda.jit(function)

    def launch(self, blocks: Shape, threads: Shape, *arguments: object) -> None:
        if all(blocks):
            _configured(self, blocks, threads)(*arguments)

    def for_each(self, count: int, *arguments: object) -> None:
        """Launch a kernel that takes `count` first, and strides over that many elements."""
        threads = max(min(count, THREADS), 1)
        self.launch((min(ceil_div(count, threads), BLOCKS),), (threads,), count, *arguments)


@lru_cache(maxsize=4096)
def _configured(kernel: Kernel, blocks: Shape, threads: Shape) -> Any:
    if SIMULATED:
        # The simulator keeps the configuration in the kernel, so it cannot be reused.
        return lambda *arguments: kernel.dispatcher[blocks, threads](*arguments)
    with warnings.catch_warnings():
        # A small tensor needs a small grid, and that is nothing for the user to act on.
        warnings.filterwarnings("ignore", "(?s).*Grid size")
        return kernel.dispatcher[blocks, threads]


def device_function(function: _Function) -> _Function:
    """Compile a function for kernels to call.

    It must not use `cuda`, as the simulator gets it as plain Python.
    """
    return function if SIMULATED else cast(_Function, cuda.jit(function, device=True))


def is_available() -> bool:
    return bool(cuda.is_available())


def synchronize() -> None:
    """Wait for every kernel so far, and raise the error of one that failed."""
    cuda.synchronize()


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)
