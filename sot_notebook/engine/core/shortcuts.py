"""What calling an op runs: `dispatch.apply`, less all that the usual call has no need of.

Usual means float32 or float64 tensors on the CPU, with no `auto_cast` and nothing to fuse. On small
tensors, the loops and questions of `apply` would cost several times what the arithmetic does.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from numpy import asarray, ndarray

from sot_notebook.engine.core.devices import gpus_in_use
from sot_notebook.engine.core.dispatch import OPERAND_ERRORS, apply, is_view, reject
from sot_notebook.engine.core.fusion import is_large
from sot_notebook.engine.core.nodes import record
from sot_notebook.engine.core.observers import installed, notify
from sot_notebook.engine.core.state import state
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.ops.dtypes import BY_NUMPY, bool_
from sot_notebook.engine.ops.table import QUIET, Op, boolean

Call: TypeAlias = Callable[..., Tensor]

_new = object.__new__
_quiet = QUIET.copy


def shortcut(op: Op) -> Call:
    general = partial(apply, op)
    if not op.inputs:
        return of_none(op, general)
    if len(op.inputs) == 1 and not op.variadic:
        return of_one(op, general)
    if len(op.inputs) == 2 and op.family == "elementwise" and not op.attributes:
        return of_two(op, general)
    return general


Op.make_call = shortcut


def of_none(op: Op, general: Call) -> Call:
    forward = op.forward

    def call(**attrs: Any) -> Tensor:
        if installed or gpus_in_use or state.amp:
            return general(**attrs)
        try:
            array = asarray(_quiet().run(forward, **attrs))
        except OPERAND_ERRORS as error:
            reject(op, (), error)
        output = _new(Tensor)
        output._array, output._dtype = array, BY_NUMPY[array.dtype]
        output._edge = output._storage = None
        return output

    return call


def of_one(op: Op, general: Call) -> Call:
    forward, fuses, may_view, plan = op.forward, op.fuses, op.is_view, op.plan(True)

    def call(x: Tensor, /, **attrs: Any) -> Tensor:
        if not isinstance(x, Tensor) or not x._dtype.is_plain or gpus_in_use or state.amp:
            return general(x, **attrs)
        if fuses and state.fusing is not None and is_large(op, x):
            return general(x, **attrs)
        try:
            array = _quiet().run(forward, x._array, **attrs)
        except OPERAND_ERRORS as error:
            reject(op, (x,), error)
        output = _new(Tensor)
        output._array = array = array if type(array) is ndarray else asarray(array)
        output._dtype = dtype = BY_NUMPY[array.dtype]
        output._storage = x._shared() if may_view and is_view(array, x._array) else None
        output._edge = node = None
        if x._edge and plan and dtype.is_floating and state.grad_enabled:
            node = record(op, plan, (x,), attrs, output, array.shape, (x._edge,))
        if installed:
            notify("op", op, (x,), attrs, output, node)
        return output

    return call


def of_two(op: Op, general: Call) -> Call:
    """For an op without attributes. `general` is also given any `y` that is no tensor."""
    forward, fuses, compares = op.forward, op.fuses, op.result is boolean
    only_x, only_y, both = op.plan(True, False), op.plan(False, True), op.plan(True, True)
    attrs: dict[str, Any] = {}

    def call(x: Tensor, y: Any, /) -> Tensor:
        if not (isinstance(y, Tensor) and isinstance(x, Tensor) and x._dtype is y._dtype):
            return general(x, y)
        if not x._dtype.is_plain or gpus_in_use or state.amp:
            return general(x, y)
        if fuses and state.fusing is not None and is_large(op, x, y):
            return general(x, y)
        try:
            array = _quiet().run(forward, x._array, y._array)
        except OPERAND_ERRORS as error:
            reject(op, (x, y), error)
        output = _new(Tensor)
        output._array = array = array if type(array) is ndarray else asarray(array)
        output._dtype = bool_ if compares else x._dtype
        output._edge = output._storage = node = None
        edges = left, right = x._edge if only_x else None, y._edge if only_y else None
        plan = (both if right else only_x) if left else right and only_y
        if plan and state.grad_enabled:
            node = record(op, plan, (x, y), attrs, output, array.shape, edges)
        if installed:
            notify("op", op, (x, y), attrs, output, node)
        return output

    return call
