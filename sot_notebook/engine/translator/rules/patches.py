"""Keeps the user's own methods on Tensor out of the graph, where their effects would be hidden."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Collection, Iterator
from types import FrameType, FunctionType
from typing import TYPE_CHECKING

from sot_notebook.engine.core.patched import patched_methods
from sot_notebook.engine.interpreter.primitives import class_attribute
from sot_notebook.engine.translator.describe import describe
from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.engine.translator.variables import Variable
from sot_notebook.support.frames import is_own

if TYPE_CHECKING:
    from sot_notebook.engine.translator.recorder import Recorder

_UNWATCHED = contextlib.nullcontext()


class _PatchReached(BaseException):
    """Stops an op just before it calls a patched method. No `except Exception` can take it."""


def guard_patches(rec: Recorder) -> None:
    """A replay must find the same methods patched onto Tensor, which is usually none."""
    if rec.graph.guards_patches:
        return
    rec.graph.guards_patches = True
    label = "the methods patched onto Tensor"
    now = rec.segment.derive(patched_methods, "{0}", rec.constant(patched_methods), label=label)
    expected = rec.constant(dict(patched_methods))
    guard = rec.segment.guard("{0} == {1}", "{0}", describe(patched_methods), now, expected)
    guard.loose = True
    if not patched_methods:
        guard.text = "no method is patched onto Tensor"


def is_patched(rec: Recorder, *names: str) -> bool:
    """Whether any of these attributes of Tensor or Parameter is not the engine's own."""
    guard_patches(rec)
    return bool(patched_methods) and any(key.partition(".")[2] in names for key in patched_methods)


def guard_not_shadowed(rec: Recorder, tensor: Variable, name: str) -> None:
    """An attribute of the tensor itself, as after `q.scale = 3.0`, would hide the method."""
    graph = rec.graph
    if tensor not in graph.new_tensors and (tensor, name) not in graph.unshadowed:
        graph.unshadowed.add((tensor, name))
        test, probe = f"{name!r} not in {{0}}.__dict__", f"{{0}}.{name}"
        guard = rec.segment.guard(test, probe, "a method", tensor)
        guard.loose, guard.protects = True, False


def stopping_at_patches(rec: Recorder, op: str) -> contextlib.AbstractContextManager[None]:
    """Break, instead of letting the op call a patched method, as `layer_norm` calls `-`."""
    guard_patches(rec)
    codes = patched_methods and [*filter(None, map(_first_code, patched_methods.values()))]
    return _stopping_at(codes, Break(Reason.PATCHED_METHOD, op)) if codes else _UNWATCHED


@contextlib.contextmanager
def _stopping_at(codes: Collection[object], stop: Break) -> Iterator[None]:
    if sys.getprofile() is not None:
        raise stop  # A profiler has the only hook that could tell.

    def watch(frame: FrameType, event: str, argument: object) -> None:
        if event == "call" and any(frame.f_code is code for code in codes):
            raise _PatchReached

    sys.setprofile(watch)
    try:
        yield
    except _PatchReached:
        raise stop from None
    finally:
        sys.setprofile(None)


def _first_code(method: object) -> object:
    """The code that a use of the method runs first: its own, a getter's, or its `__call__`."""
    if type(method) is property:
        method = method.fget
    elif type(method) is functools.partialmethod or type(method) is functools.partial:
        method = method.func
    if type(method) is not FunctionType:
        method = class_attribute(type(method), "__call__")
    if type(method) is FunctionType and not is_own(method.__code__.co_filename):
        return method.__code__
    return None
