"""Wraps the function that `torch.multiprocessing.spawn` gives to each process that it starts."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

from sot_notebook.support.imports import after_import
from sot_notebook.support.patches import Function, Patches

_PACKAGE = "torch.multiprocessing"


@contextmanager
def wrapping_workers(
    wrap: Callable[[Function, int], Function], note: Callable[[str], None]
) -> Iterator[None]:
    """Pass the function of each spawned worker through `wrap`, for the length of a block.

    `wrap` takes the function and the number of processes. Its result must be picklable.
    """

    def wrapping(start: Function) -> Function:
        @wraps(start)
        def start_processes(
            fn: Function, args: Any = (), nprocs: int = 1, *rest: Any, **named: Any
        ) -> Any:
            return start(wrap(fn, nprocs), args, nprocs, *rest, **named)

        return start_processes

    def attach(patches: Patches) -> None:
        # `spawn` calls the first, and the package offers the second.
        for module in (f"{_PACKAGE}.spawn", _PACKAGE):
            patches.replace_in(sys.modules[module], "start_processes", wrapping)

    with ExitStack() as attached:
        patches = attached.enter_context(Patches(note))

        def attempt() -> None:
            patches.attempt("Workers' reports", attach, patches)

        if _PACKAGE in sys.modules:
            attempt()
        else:
            attached.enter_context(after_import(_PACKAGE, attempt))
        yield
