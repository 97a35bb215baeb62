"""Keeps a fault of ours from replacing the user's outcome."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sot_notebook.trace.errors import describe_error


@contextmanager
def contained(tell: Callable[[str], object]) -> Iterator[None]:
    """Give an error in the block to `tell`, in words. Tests see the error itself."""
    try:
        yield
    except Exception as fault:
        if os.environ.get("SOT_NOTEBOOK_RAISE_FAULTS"):
            raise
        tell(describe_error(fault))
