"""A Jupyter debugger for symbolic opcode translation and backward passes.

`%load_ext sot_notebook` adds the `%%sot` and `%%backward_debug` magics. `record` and
`backward_debug` do the same work in a `with` block, and `load` opens a saved result.
`fingerprint` and `compare` find where two runs part.

The names in `__all__`, `__version__` and the `engine` package are public. Every other module may
change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from sot_notebook.api import backward_debug, compare, fingerprint, load, record
    from sot_notebook.engine.aliasing import use_engine_as_paddle
    from sot_notebook.results import BadStep, Comparison, Fingerprint, Report, Trace
    from sot_notebook.trace.strict import StrictError

__version__ = "0.2.0"
__all__ = [
    "BadStep",
    "Comparison",
    "Fingerprint",
    "Report",
    "StrictError",
    "Trace",
    "backward_debug",
    "compare",
    "fingerprint",
    "load",
    "record",
    "use_engine_as_paddle",
]
_HOMES = {
    "Comparison": "results",
    "Fingerprint": "results",
    "BadStep": "results",
    "Report": "results",
    "Trace": "results",
    "StrictError": "trace.strict",
    "use_engine_as_paddle": "engine.aliasing",
}


def __getattr__(name: str) -> object:
    # On first use, so that a program which only trains on the engine loads none of the debugger.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = import_module(f"{__name__}.{_HOMES.get(name, 'api')}")
    value = globals()[name] = getattr(home, name)
    return value


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__") or name == "engine")]


def load_ipython_extension(shell: "InteractiveShell") -> None:
    from sot_notebook.magics import register

    register(shell)


def unload_ipython_extension(shell: "InteractiveShell") -> None:
    from sot_notebook.magics import unregister

    unregister(shell)
