"""The graph: calls of the engine's functions, and what may be read of a tensor besides data."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from sot_notebook.engine import get_default_dtype
from sot_notebook.engine.autograd.modes import is_grad_enabled
from sot_notebook.engine.core.state import enter_layer, leave_layer, swap_amp, swap_grad_enabled
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.core.tensor import describe as describe_tensor
from sot_notebook.engine.interpreter import primitives, standin
from sot_notebook.engine.interpreter.primitives import MISSING
from sot_notebook.engine.translator import runtime
from sot_notebook.engine.translator.describe import describe
from sot_notebook.engine.translator.heap import is_mutable_class
from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.engine.translator.rules import patches
from sot_notebook.engine.translator.rules.data import TENSORS, snapshot
from sot_notebook.engine.translator.rules.table import family, unmodelled
from sot_notebook.engine.translator.segment import SCALARS, Kinds, call_template
from sot_notebook.engine.translator.variables import Operation, Stage, Variable
from sot_notebook.support.frames import is_own

if TYPE_CHECKING:
    from sot_notebook.engine.translator.recorder import Recorder

_LARGE = 1 << 14
"""Replay drops a result with more elements than this as soon as it has been used."""
_OPERANDS = Kinds(*TENSORS, *SCALARS, list, tuple, np.ndarray)
_STEADY = frozenset(("dtype", "place"))
_CHANGEABLE = frozenset(("stop_gradient", "trainable", "is_leaf", "grad", "inplace_version"))
_VIEWS = frozenset(("T", "mT", "data"))
_SETTABLE = frozenset(("stop_gradient", "trainable", "grad"))


@dataclass(slots=True)
class GraphState:
    ops: int = 0
    idle_turns: int = 0
    """Turns of loops since the last op."""
    idle_calls: int = 0
    """Recursive calls since the last op."""
    longest_walk: int = 0
    """The most parameters or sublayers that were listed at once. A loop over them is unrolled."""
    dynamic: bool = False
    """Whether any size may vary, so that no computed size should be taken as fixed."""
    reshapes: bool = False
    """Whether an in-place op may have changed an input's shape or type."""
    sizes: dict[Variable, Sequence[Variable]] = field(default_factory=dict)
    """The dimensions of each tensor whose dimensions have been guarded."""
    guards_patches: bool = False
    new_tensors: set[Variable] = field(default_factory=set)
    """Those that an op made, which can have no attribute of their own."""
    unshadowed: set[tuple[Variable, str]] = field(default_factory=set)
    """Each older tensor and method name that a guard keeps from being an attribute of its own."""


def is_graph_op(function: Any) -> bool:
    if type(function) is not FunctionType or "is_graph_op" not in vars(function):
        return False
    # `functools.wraps` copies the mark to wrappers, which are not the engine's.
    return is_own(function.__code__.co_filename) and "__wrapped__" not in vars(function)


def reshapes(op: str) -> bool:
    """Whether the op of this name may change the shape or dtype of a tensor that it is given."""
    return op.endswith("_") or op in ("set_value", "setattr")


def has_own(rec: Recorder, kind: type, *methods: str) -> bool:
    """Whether this is a type of tensor, and these methods of it are still the engine's."""
    return kind in TENSORS and not patches.is_patched(rec, *methods)


def is_operand(kind: type) -> bool:
    return kind in _OPERANDS or (issubclass(kind, np.number) and not is_mutable_class(kind))


# Ops


def call_function(
    rec: Recorder, function: Variable, args: Sequence[Variable], kwargs: Mapping[str, Variable]
) -> Variable:
    real = rec.pin(function)
    template = call_template("{0}", 1, len(args) + len(kwargs), kwargs)
    operands = rec.constant(real), *_inputs(rec, (*args, *kwargs.values()))
    return _run(rec, real.__name__, template, operands, real, args, kwargs)


def call_method(
    rec: Recorder, method: Variable, args: Sequence[Variable], kwargs: Mapping[str, Variable]
) -> Variable:
    template = call_template(method.template, 1, len(args) + len(kwargs), kwargs)
    operands = _inputs(rec, (method.operands[0], *args, *kwargs.values()))
    return _run(
        rec, method.template.removeprefix("{0}."), template, operands, method.value, args, kwargs
    )


def operate(rec: Recorder, name: str, template: str, *args: Variable) -> Variable:
    function = getattr(operator, f"__{name}__")
    return _run(rec, name, template, _inputs(rec, args), function, args, {})


def _inputs(rec: Recorder, args: Iterable[Variable]) -> list[Variable]:
    inputs = [snapshot(rec, each, _admit) for each in args]
    rec.graph.dynamic |= any(map(_may_set_a_size, inputs))
    return inputs


def _may_set_a_size(data: Variable) -> bool:
    if data.inline:
        return any(map(_may_set_a_size, data.operands))
    return not data.known and type(data.value) in (int, np.ndarray)


def _admit(rec: Recorder, variable: Variable) -> Variable:
    kind = type(variable.value)
    if kind in TENSORS:
        if variable.stage is Stage.INPUT and not rec.graph.reshapes:
            dimensions(rec, variable)
        return variable
    if is_operand(kind) and variable.value.dtype != object:
        return variable  # NumPy data, which nothing in a segment can change.
    if issubclass(kind, np.dtype):
        return rec.constant(rec.pin(variable))
    raise unmodelled("a {} as an operand of a tensor operation", variable)


def _run(
    rec: Recorder,
    name: str,
    template: str,
    operands: Sequence[Variable],
    function: Any,
    args: Sequence[Variable],
    kwargs: Mapping[str, Variable],
) -> Variable:
    values = [each.value for each in args], {key: each.value for key, each in kwargs.items()}
    try:
        with patches.stopping_at_patches(rec, name):
            result = runtime.undoably(standin.call_from, _callers(rec), None, function, *values)
    except runtime.Abandoned:
        raise Break(Reason.OP_RAISED, name) from None
    graph = rec.graph
    graph.ops, graph.idle_turns, graph.idle_calls = graph.ops + 1, 0, 0
    if reshapes(name):
        graph.reshapes = True
        graph.sizes.clear()
    is_tensor = type(result) in TENSORS
    summary = describe_tensor(result) if is_tensor else describe(result)
    variable = _add(rec, name, result, template, operands, summary)
    if is_tensor and not any(result is each.value for each in (*operands, *args)):
        graph.new_tensors.add(variable)
    return _result(rec, variable)


def _add(
    rec: Recorder,
    name: str,
    result: Any,
    template: str,
    operands: Sequence[Variable],
    summary: str | None,
) -> Variable:
    label = rec.segment.temporary() if summary is not None else "mode"
    variable = rec.segment.derive(result, template, *operands, label=label, stage=Stage.COMPUTE)
    large = type(result) in TENSORS and result.size > _LARGE
    rec.segment.lines.append(Operation(name, variable, rec.segment.place(), summary, large))
    return variable


def _result(rec: Recorder, variable: Variable) -> Variable:
    kind = type(variable.value)
    if variable.value is None:
        return rec.constant(None)
    variable.typed = kind in TENSORS or kind is list or kind is tuple
    variable.dynamic = not variable.typed
    if kind is not list and kind is not tuple:
        return variable
    count = len(variable.value)
    rec.segment.guard(f"len({{0}}) == {count}", "len({0})", str(count), variable)
    items = [
        _result(rec, rec.segment.derive(item, f"{{0}}[{index}]", variable))
        for index, item in enumerate(variable.value)
    ]
    return rec.heap.new_list(items) if kind is list else rec.heap.new_tuple(items)


def _callers(rec: Recorder) -> list[standin.Caller]:
    frames = [frame for frame in rec.vm.frames if not frame.program.transparent]
    return [
        (frame.program.code, frame.instruction, frame.function.value.__globals__, {})
        for frame in frames[-standin.MAX_CALLERS :]
    ]


@family(enter_layer, leave_layer, swap_amp, swap_grad_enabled, is_grad_enabled, get_default_dtype)
def switch_mode(function: Any, rec: Recorder, /, *args: Variable) -> Variable:
    """Modes are switched inside the graph and read by each op as it runs, so they need no guard."""
    if any(each.fresh for each in args):
        raise unmodelled("a new {} as a mode", args[0])
    template = call_template("{0}", 1, len(args))
    callers = _callers(rec)
    result = standin.call_from(callers, None, function, [each.value for each in args], {})
    variable = _add(rec, function.__name__, result, template, (rec.constant(function), *args), None)
    variable.dynamic = True
    return rec.constant(None) if function in (enter_layer, leave_layer) else variable


# Attributes


@family(Tensor.is_floating_point, Tensor.element_size)
def ask_of_dtype(method: Any, rec: Recorder, tensor: Variable, /) -> Variable:
    rec.pin(rec.invoke(getattr, tensor, "dtype"))
    return rec.constant(method(tensor.value))


def dimensions(rec: Recorder, tensor: Variable) -> Sequence[Variable]:
    """Guard a tensor's shape but for the sizes that vary, and an input's element type too."""
    graph, segment, real = rec.graph, rec.segment, tensor.value
    if tensor in graph.sizes:
        return graph.sizes[tensor]
    is_input = tensor.stage is Stage.INPUT and not graph.reshapes
    if is_input:
        operands = tensor, rec.constant(real.dtype)
        segment.guard("{0}.dtype is {1}", "{0}.dtype", repr(real.dtype), *operands).protects = False
    shape = _read(rec, tensor, "shape", is_input)
    sizes = [segment.derive(size, f"{{0}}[{axis}]", shape) for axis, size in enumerate(real.shape)]
    for size in sizes:
        size.typed = True
        size.dynamic |= graph.dynamic and not is_input
    pattern = [None if size.dynamic else size.value for size in sizes]
    if None in pattern:
        graph.dynamic = True
        fixed = [
            f"{{0}}[{axis}] == {size}" for axis, size in enumerate(pattern) if size is not None
        ]
        test = " and ".join([f"len({{0}}) == {len(pattern)}", *fixed])
    else:
        test = f"{{0}} == {pattern}"
    guard = segment.guard(test, "{0}", str(pattern).replace("None", "any"), shape)
    guard.kind, guard.recorded = "shape", pattern
    graph.sizes[tensor] = [size if size.dynamic else rec.constant(size.value) for size in sizes]
    return graph.sizes[tensor]


def _read(rec: Recorder, tensor: Variable, name: str, steady: bool) -> Variable:
    stage = Stage.INPUT if steady else Stage.COMPUTE
    return rec.segment.derive(getattr(tensor.value, name), f"{{0}}.{name}", tensor, stage=stage)


def attribute(rec: Recorder, tensor: Variable, name: str) -> Variable | None:
    """Record the read of a tensor's attribute. None if it is not the engine's own."""
    real = tensor.value
    if name == "shape":
        return rec.heap.new_list(dimensions(rec, tensor))
    if name == "ndim":
        return rec.constant(len(dimensions(rec, tensor)))
    if name == "size":
        return rec.invoke(math.prod, rec.heap.new_tuple(dimensions(rec, tensor)))  # type: ignore[no-any-return]
    if name in _STEADY or name in _CHANGEABLE:
        return _read(rec, tensor, name, name in _STEADY and not rec.graph.reshapes)
    if name in _VIEWS:
        operands = _inputs(rec, [tensor])
        return _run(rec, name, f"{{0}}.{name}", operands, getattr, (tensor, rec.constant(name)), {})
    method = primitives.class_attribute(type(real), name)
    if (
        type(method) is not FunctionType
        or not is_own(method.__code__.co_filename)
        or name in vars(real)
    ):
        return None
    patches.guard_not_shadowed(rec, tensor, name)
    bound = rec.segment.derive(getattr(real, name), f"{{0}}.{name}", tensor, stage=Stage.COMMIT)
    bound.parts = rec.constant(method), tensor
    return bound


def set_attribute(rec: Recorder, tensor: Variable, name: str, value: Variable) -> Variable:
    if name not in _SETTABLE or value.value is MISSING:
        raise Break(Reason.SET_UP, f"an assignment to {name}")
    return call_function(rec, rec.constant(setattr), (tensor, rec.constant(name), value), {})
