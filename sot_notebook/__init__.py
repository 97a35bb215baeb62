"""A Jupyter debugger for symbolic opcode translation and backward passes.

`%load_ext sot_notebook` adds the `%%sot` and `%%backward_debug` magics. `record` and
`backward_debug` do the same work in a `with` block, and `load` opens a saved result.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from sot_notebook.api import backward_debug, load, record
    from sot_notebook.results import Report, Trace

__all__ = ["Report", "Trace", "backward_debug", "load", "record"]


def __getattr__(name: str) -> object:
    # On first use, so that a program which only trains on the engine loads none of the debugger.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module("sot_notebook.api"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def load_ipython_extension(shell: "InteractiveShell") -> None:
    from sot_notebook.magics import register

    register(shell)


def unload_ipython_extension(shell: "InteractiveShell") -> None:
    from sot_notebook.magics import unregister

    unregister(shell)
