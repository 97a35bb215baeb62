"""Reads the stack of an exception, live or from the text that a framework made of it."""

import re
import traceback
from types import FrameType

from sot_notebook.trace.stacks import RawStack, Site

_FRAME = re.compile(r'File "(.+)", line (\d+), in (\S+)')


def frames_of(error: BaseException) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)]


def sites_of(error: BaseException) -> RawStack:
    """The frames that `error` has left so far, innermost first."""
    sites, entry = [], error.__traceback__
    while entry is not None:
        sites.append((entry.tb_frame.f_code, entry.tb_lasti))
        entry = entry.tb_next
    return sites[::-1]


def site_at(filename: str, lineno: int, function: str) -> Site:
    """A site for a line that is known only from text."""
    blank = (lambda: None).__code__
    return blank.replace(co_filename=filename, co_firstlineno=lineno, co_name=function), 0


def sites_in(text: str) -> RawStack:
    """The frames of a formatted traceback, innermost first, as far out as the cell or script."""
    sites = []
    for filename, lineno, function in reversed(_FRAME.findall(text)):
        sites.append(site_at(filename, int(lineno), function))
        if function == "<module>":
            break
    return sites
