"""Reads what Paddle's C++ leaves of an exception: text."""

import re

from sot_notebook.diagnosis import Failure
from sot_notebook.producers.autograd.nodes import Node
from sot_notebook.support.errors import describe_error
from sot_notebook.support.frames import RawStack, parse_traceback, site_at

STALE = "modified by an inplace operation"

_FREED = re.compile(r"TensorWrappers of (\w+) do not exist")
_NAMED = re.compile(r"\[GradNode < (\w+) > error\]|(GradNodePyLayer_\w+)")
_FLATTENED = re.compile(r"(?:\(External\)|ExternalError:)(?s:.*?)\s([\w.]+): ?(.*)(?s:.*?)\n *At:")
_RAISED = re.compile(r"^ +(\S.*)\((\d+)\): (\S+)$", re.MULTILINE)


def text_of(error: BaseException) -> str:
    """Empty for an exception that Paddle cannot have raised, whose `__str__` is the user's."""
    return str(error) if type(error).__module__ == "builtins" else ""


def freed_node(text: str) -> str | None:
    found = _FREED.search(text)
    return found[1] if found else None


def named_node(text: str) -> str | None:
    found = _NAMED.search(text)
    return (found[1] or found[2]) if found else freed_node(text)


def flattened(text: str) -> str | None:
    """The Python exception that Paddle turned into an OSError, like `KeyError('k')`."""
    found = _FLATTENED.search(text)
    if found is None:
        return None
    kind, message = found.groups()
    # A KeyError prints the repr of its key; other exceptions print their message as it is.
    return f"{kind}({message if kind == 'KeyError' or not message else repr(message)})"


def raised_in(text: str) -> RawStack:
    """The frames of that exception inside the backward pass, innermost first."""
    sites = []
    for filename, lineno, function in _RAISED.findall(text):
        if filename.endswith(("tensor_patch_methods.py", "backward_mode.py", "base.py")):
            break
        sites.append(site_at(filename, int(lineno), function))
    return sites


def forward_stack(text: str) -> RawStack:
    """What `FLAGS_call_stack_level=3` adds."""
    return parse_traceback(text.partition("Forward Traceback")[2].partition("C++ Traceback")[0])


def failure_at(node: Node, error: BaseException) -> Failure:
    """What the text alone shows of a failure at `node`."""
    text = text_of(error)
    if freed_node(text):
        return Failure(node, "freed", describe_error(error), freed=node.freed_by)
    if STALE in text:
        return Failure(node, "stale", describe_error(error))
    raised, own = raised_in(text), flattened(text)
    in_layer = any(code.co_filename.endswith("py_layer.py") for code, _ in raised)
    if own is not None:
        return Failure(node, "PyLayer" if in_layer else "hook", own, raised)
    if node.custom:
        miscounted = "should not return empty" in text or "number of outputs" in text
        return Failure(
            node, "PyLayer", describe_error(error), mismatch="count" if miscounted else ""
        )
    return Failure(node, "accumulation" if node.leaf else "derivative", describe_error(error))
