"""Puts an exception into words, and keeps a fault of ours from replacing the user's outcome."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_MAX_TEXT = 200
_args_of = vars(BaseException)["args"].__get__


def describe_error(error: BaseException) -> str:
    """Like `repr`, but short, and with no address and no call of the user's code."""
    text = ", ".join(map(_argument, _args_of(error)))
    first_line = text.partition("\\n")[0][:_MAX_TEXT]
    return f"{type(error).__name__}({text if text == first_line else first_line + '...'})"


def _argument(value: object) -> str:
    # Python refuses to print a very long int.
    plain = type(value) in (str, float, bool) or (type(value) is int and value.bit_length() < 256)
    return repr(value) if plain else f"<{type(value).__name__}>"


@contextmanager
def contained(tell: Callable[[str], object]) -> Iterator[None]:
    """Give an error in the block to `tell`, in words. Tests see the error itself."""
    try:
        yield
    except Exception as fault:
        if os.environ.get("SOT_NOTEBOOK_RAISE_FAULTS"):
            raise
        tell(describe_error(fault))
