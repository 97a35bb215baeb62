"""Reads Paddle's error messages: its C++ turns every exception in a backward pass into text."""

import re

from sot_notebook.diagnosis.events import GraphNode, NodeFailure, PassRecord
from sot_notebook.producers.paddle import FOLDER
from sot_notebook.producers.paddle.backward.reader import OPS
from sot_notebook.producers.post_mortem import unidentified_node
from sot_notebook.support.errors import describe_error
from sot_notebook.support.frames import (
    RawStack,
    parse_traceback,
    site_at,
    traceback_frames,
    traceback_stack,
)

STALE = "modified by an inplace operation"

_FREED = re.compile(r"TensorWrappers of (\w+) do not exist")
_NAMED = re.compile(r"\[GradNode < (\w+) > error\]|(GradNodePyLayer_\w+)")
_IN_NATIVE_STACK = re.compile(r"^\d+ +(?:egr::)?(\w*GradNode\w*)::operator\(\)", re.MULTILINE)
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
    if found is not None:
        return found[1] or found[2]
    # `FLAGS_call_stack_level=2` gives the C++ frames, the innermost last.
    return freed_node(text) or next(reversed(_IN_NATIVE_STACK.findall(text)), None)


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


def failure_at(node: GraphNode, error: BaseException) -> NodeFailure:
    """What the text alone shows of a failure at `node`."""
    text = text_of(error)
    if freed_node(text):
        return NodeFailure(node, "freed", describe_error(error), freed=node.freed_by)
    if STALE in text:
        return NodeFailure(node, "stale", describe_error(error))
    raised, own = raised_in(text), flattened(text)
    in_layer = any(code.co_filename.endswith("py_layer.py") for code, _ in raised)
    if own is not None:
        return NodeFailure(node, "PyLayer" if in_layer else "hook", own, raised)
    if node.custom:
        miscounted = "should not return empty" in text or "number of outputs" in text
        return NodeFailure(
            node, "PyLayer", describe_error(error), mismatch="count" if miscounted else ""
        )
    return NodeFailure(
        node, "accumulation" if node.parameter else "derivative", describe_error(error)
    )


def failed_pass(error: BaseException) -> PassRecord | None:
    """What the text shows of the backward pass that `error` came out of, if it came out of one."""
    text, frames = text_of(error), traceback_frames(error)
    if not frames or "(at " not in text:  # Paddle's C++ ends each error with its own source line.
        return None
    code, name = frames[-1].f_code, named_node(text)
    if not code.co_filename.startswith(FOLDER) or code.co_name not in ("backward", "grad"):
        return None
    node = unidentified_node() if name is None else GraphNode(name, OPS.kind(name), [])
    node.stack, node.custom = forward_stack(text), "PyLayer" in node.name
    failure = failure_at(node, error)
    return PassRecord(1, traceback_stack(error), [node], failure=failure, was_observed=False)
