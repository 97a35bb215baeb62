"""Makes a shell show an error under a magic as it would have shown it without the magic.

The exception has to pass through the magic for the cell to fail, and gathers frames on the way.
They can only be removed once it has arrived, which is when the shell is asked to show it.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType, TracebackType
from typing import Any

from sot_notebook.observing.tracebacks import entries, hide_own_frames, is_own_frame, link
from sot_notebook.results import BadStep
from sot_notebook.support.frames import is_library


@contextmanager
def users_frames_only(
    shell: Any, on_plain_error: Callable[[BaseException], None]
) -> Iterator[None]:
    """Make the shell leave the magics' frames out of tracebacks, for the length of a block.

    `on_plain_error` is given an error that passed through no magic, before it is shown.
    """
    previous, show = vars(shell).get("showtraceback"), shell.showtraceback

    def showtraceback(exc_tuple: Any = None, *args: Any, **options: Any) -> Any:
        _, error, traceback = exc_tuple or sys.exc_info()
        if isinstance(error, BaseException):
            chain = list(entries(traceback))
            if not any(map(_is_magic, chain)):
                on_plain_error(error)
            elif not _trim(error, chain):
                options.pop("running_compiled_code", None)
            if isinstance(error, BadStep) and traceback is not None:
                # No library failed: its frames only lie between the user's line and our check.
                first, *rest = entries(traceback)
                link([first, *(entry for entry in rest if _is_users(entry.tb_frame))])
        return show(exc_tuple, *args, **options)

    shell.showtraceback = showtraceback
    try:
        yield
    finally:
        # If something else has wrapped it since, ours stays underneath and has nothing to do.
        if shell.showtraceback is showtraceback:
            del shell.showtraceback
            if previous is not None:
                shell.showtraceback = previous


def is_plumbing(frame: FrameType) -> bool:
    return is_own_frame(frame) or _module(frame).partition(".")[0] == "IPython"


def _trim(error: BaseException, chain: list[TracebackType]) -> bool:
    """Remove the frames of any magic.

    An error that none of the user's code was part of is left whole, and the answer is False: it
    is a syntax error, a misuse of the magic, or a fault of ours that its frames help to report.
    """
    kept: list[TracebackType] = []
    for entry in chain:
        if _is_magic(entry) and not (kept and _is_magic(kept[-1])):
            # Back to the line that called the magic. IPython skips the first frame by itself.
            while kept[1:] and is_plumbing(kept.pop().tb_frame):
                pass
        kept.append(entry)
    if not any(_is_users(entry.tb_frame) for entry in kept[1:]):
        if not isinstance(error, KeyboardInterrupt):
            return False
        del kept[1:]
    link(kept)
    hide_own_frames(error)
    return True


def _is_users(frame: FrameType) -> bool:
    return not (is_plumbing(frame) or is_library(frame.f_code.co_filename))


def _is_magic(entry: TracebackType) -> bool:
    return _module(entry.tb_frame) == "sot_notebook.magics"


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
