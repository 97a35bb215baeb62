"""Reads the error that `to_static` raises when an op does not accept its inputs' shapes or types.

Paddle raises a new error in the place of the op's, with the user's frames only as text.
"""

import re

from sot_notebook.diagnosis.events import CallRaised
from sot_notebook.diagnosis.ops import OpKind
from sot_notebook.producers.paddle import FOLDER
from sot_notebook.producers.paddle.backward.reader import OPS
from sot_notebook.support.errors import describe_error, error_text
from sot_notebook.support.frames import RawStack, parse_traceback

_HEADINGS = "In simulate execution:", "In transformed code:"
_OP = re.compile(r"_C_ops\.(\w+)\(|In operator (\w+)")


def refused_op(error: Exception, call_stack: RawStack) -> CallRaised | None:
    """None unless `error` is of that kind, and began in Paddle's own check of an op."""
    text, first = error_text(error), _first_error(error)
    if not text.startswith(_HEADINGS) or "(at " not in error_text(first):
        return None
    sites = parse_traceback(text.partition("Origin Exception")[0])
    users = [site for site in sites if not site[0].co_filename.startswith(FOLDER)]
    names = _OP.findall(text)
    op = OPS.kind("".join(names[-1])) if names else OpKind("an op")
    return CallRaised(op, [*users, *call_stack], "", describe_error(first), ())


def _first_error(error: BaseException) -> BaseException:
    """The one that Paddle was handling when it raised `error`, and so on."""
    is_wrapper = error_text(error).startswith(_HEADINGS) or type(error).__name__ == "InnerError"
    return _first_error(error.__context__) if is_wrapper and error.__context__ else error
