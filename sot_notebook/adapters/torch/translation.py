"""Records what `torch.compile` does."""

from contextlib import AbstractContextManager

from sot_notebook.adapters.support import TORCH
from sot_notebook.trace.log import TranslationLog

environment = TORCH.environment


def observing(log: TranslationLog, strict: bool = False) -> AbstractContextManager[None]:
    """Report to `log` meanwhile. With `strict`, a break or a fallback raises `StrictError`."""
    return TORCH.observing("dynamo.hooks", log.note, log, strict)


def forget() -> None:
    """Drop every cached translation."""
    TORCH.forget("dynamo.hooks")
