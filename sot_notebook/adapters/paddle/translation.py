"""Records what `paddle.jit.to_static` does."""

from contextlib import AbstractContextManager

from sot_notebook.adapters.support import PADDLE
from sot_notebook.trace.log import TranslationLog

environment = PADDLE.environment


def observing(log: TranslationLog, strict: bool = False) -> AbstractContextManager[None]:
    """Report to `log` meanwhile. With `strict`, a break or a fallback raises `StrictError`."""
    return PADDLE.observing("sot.hooks", log.note, log, strict)


def forget() -> None:
    """Drop every cached translation."""
    PADDLE.forget("sot.hooks")
