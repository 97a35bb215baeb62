"""Takes this package's frames out of an exception before it is shown."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from types import FrameType, TracebackType

from sot_notebook.support.frames import is_own


def entries(traceback: TracebackType | None) -> Iterator[TracebackType]:
    while traceback is not None:
        yield traceback
        traceback = traceback.tb_next


def is_own_frame(frame: FrameType) -> bool:
    # The methods that `dataclasses` writes for our classes have no file, but have our globals.
    return is_own(frame.f_code.co_filename) or is_own(str(frame.f_globals.get("__file__")))


def link(chain: Sequence[TracebackType]) -> TracebackType | None:
    """Join entries in place, so that whoever holds the first one sees the change."""
    for entry, following in pairwise([*chain, None]):
        if entry is not None:
            entry.tb_next = following
    return chain[0] if chain else None


def hide_own_frames(error: BaseException) -> None:
    """Edit the traceback of `error`, and those of its causes, contexts and group members."""
    pending: list[object] = [error]
    seen = set()
    for each in pending:
        if isinstance(each, BaseException) and id(each) not in seen:
            seen.add(id(each))
            chain = entries(each.__traceback__)
            kept = [entry for entry in chain if not is_own_frame(entry.tb_frame)]
            each.with_traceback(link(kept))
            pending += [each.__cause__, each.__context__, *_members(each)]


def _members(error: BaseException) -> Sequence[object]:
    # By name, because on Python 3.10 groups come from a backport.
    grouped = any(base.__name__ == "BaseExceptionGroup" for base in type(error).__mro__)
    return getattr(error, "exceptions", ()) if grouped else ()
