"""Reads from a traceback which call into the framework raised, and what it was given."""

import inspect
import math
import re
from collections.abc import Sequence
from itertools import takewhile
from types import FrameType

from sot_notebook.diagnosis.events import CallRaised, Tensor
from sot_notebook.producers.reader import BaseReader
from sot_notebook.support.containers import tensors_in
from sot_notebook.support.errors import describe_error, error_text
from sot_notebook.support.frames import RawStack, capture, is_own, traceback_frames, traceback_stack

# Errors about values quote shapes too, so the first pattern is asked first.
_ABOUT_VALUES = re.compile(r"\b(nan|inf)\b|finite|constraint", re.IGNORECASE)
_ABOUT_LAYOUT = re.compile(
    r"shape|size|\bdim|\brank|\baxis|type|device|place|index|bounds|grad|argument", re.IGNORECASE
)
_NO_GRAPH = "does not require grad and does not have a grad_fn"
_PASSES = "backward", "grad"
_WRAPPED = "function", "original"
"""What our own wrappers call the framework's function."""


def failed_call(error: Exception, reader: BaseReader) -> CallRaised | None:
    """Describe the call into the framework that raised `error`.

    None if the framework did not raise `error`, or did so in no call that was given tensors.
    """
    frames, text = traceback_frames(error), error_text(error)
    inside = [*takewhile(lambda it: reader.ops.owns(it.f_code.co_filename), frames[::-1])][::-1]
    if len(inside) == len(frames):
        return None
    calls = [(name, given) for name, given in _calls(inside, reader) if given]
    if not calls or (calls[0][0] in _PASSES) != (_NO_GRAPH in text):
        return None
    name, inputs = calls[0]
    layers = [reader.called_layer(frame) for frame in frames if frame.f_code is reader.layer_call]
    is_about_layout = isinstance(error, LookupError | TypeError) or _ABOUT_LAYOUT.search(text)
    is_about_values = _ABOUT_VALUES.search(text) or not is_about_layout
    held = _tensors([[*frame.f_locals.values()] for frame in inside], reader)
    return CallRaised(
        reader.ops.kind(name),
        whole_stack(error),
        reader.layer_paths.path(layers),
        describe_error(error),
        inputs,
        _nonfinite(inputs, reader) or _nonfinite(held, reader) if is_about_values else (),
        _NO_GRAPH in text,
    )


def _calls(inside: Sequence[FrameType], reader: BaseReader) -> list[tuple[str, list[Tensor]]]:
    """The functions that were running inside the innermost layer, each with its tensors."""
    layers = [depth for depth, frame in enumerate(inside) if frame.f_code is reader.layer_call]
    frames = inside[layers[-1] + 1 :] if layers else inside
    named = [call for call in map(_call, frames) if call[0]]
    # A layer's `forward` is the call only if no function inside it is.
    named.sort(key=lambda call: call[0] == "forward")
    return [(name, _tensors(arguments, reader)) for name, arguments in named]


def _call(frame: FrameType) -> tuple[str, list[object]]:
    """A frame's function and arguments. That of a decorator has no name."""
    code, values = frame.f_code, inspect.getargvalues(frame)
    names = [*values.args, *filter(None, (values.varargs, values.keywords))]
    arguments = [values.locals.get(name) for name in names]
    if is_own(code.co_filename) and "args" in names:
        wrapped = next((values.locals[it] for it in _WRAPPED if it in values.locals), None)
        return getattr(wrapped, "__name__", ""), arguments
    if is_own(code.co_filename) and "op" in code.co_freevars:  # One of the engine's primitives.
        return values.locals["op"].name, arguments
    if code.co_name == "__init__":
        return type(arguments[0]).__name__, arguments
    is_decorator = values.varargs is not None and values.keywords is not None
    return "" if is_decorator and len(values.args) < 2 else code.co_name, arguments


def _tensors(values: object, reader: BaseReader) -> list[Tensor]:
    found = tensors_in(values, reader.tensor_type)
    return [*{id(tensor): tensor for tensor in found if reader.is_readable(tensor)}.values()]


def _nonfinite(tensors: Sequence[Tensor], reader: BaseReader) -> list[Tensor]:
    return [tensor for tensor in tensors if not math.isfinite(reader.norm(tensor))]


def whole_stack(error: Exception) -> RawStack:
    """The traceback, carried on outwards as far as the cell or the module."""
    sites = [*traceback_stack(error), *capture(traceback_frames(error)[0])[1:]]
    cell = next((n for n, (code, _) in enumerate(sites) if code.co_name == "<module>"), len(sites))
    return sites[: cell + 1]
