"""Records what `paddle.jit.to_static` does."""

import pkgutil
from contextlib import AbstractContextManager

import paddle

from sot_notebook.adapters.compiler.recorder import recording
from sot_notebook.adapters.paddle.sot import hooks
from sot_notebook.trace.log import PYTHON, TranslationLog


def environment() -> str:
    return f"paddle {paddle.__version__}, {PYTHON}"


def observing(log: TranslationLog, strict: bool = False) -> AbstractContextManager[None]:
    """Report to `log` meanwhile. With `strict`, a break or a fallback raises `StrictError`."""
    return recording(log, hooks.PADDLE, hooks.Hooks, strict)


def forget() -> None:
    """Drop every cached translation."""
    pkgutil.resolve_name(hooks.CACHE)().clear()
    # These are found by code equality, so they could still name the lines of an older cell.
    getattr(pkgutil.resolve_name(hooks.RESUME_FUNCTIONS), "CODE_CACHE", {}).clear()
