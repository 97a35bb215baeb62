"""Records what `torch.compile` does."""

from contextlib import AbstractContextManager

import torch

from sot_notebook.adapters.compiler.recorder import recording
from sot_notebook.adapters.torch.dynamo import hooks
from sot_notebook.trace.log import PYTHON, TranslationLog


def environment() -> str:
    return f"torch {torch.__version__.partition('+')[0]}, {PYTHON}"


def observing(log: TranslationLog, strict: bool = False) -> AbstractContextManager[None]:
    """Report to `log` meanwhile. With `strict`, a break or a fallback raises `StrictError`."""
    return recording(log, hooks.TORCH, hooks.Hooks, strict)


def forget() -> None:
    """Drop every cached translation."""
    torch.compiler.reset()
    hooks.abandoned.clear()
