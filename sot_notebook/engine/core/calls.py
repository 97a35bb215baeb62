"""The one definition of running a primitive: compute, wrap, record a GradNode, tell the observers.

It is a template, as a dataclass's `__init__` is. Spelled with loops it takes any inputs. Spelled
out for a fixed number of them it is the fast path, which matters because on small tensors the loops
would cost several times what the arithmetic does.
"""

import linecache
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NoReturn, TypeAlias

import numpy as np

from sot_notebook.engine.core.devices import gpus_in_use
from sot_notebook.engine.core.events import installed, notify
from sot_notebook.engine.core.nodes import OpNode
from sot_notebook.engine.core.state import state
from sot_notebook.engine.core.tensor import Parameter, Tensor, describe, tick
from sot_notebook.engine.ops.dtypes import BY_NUMPY
from sot_notebook.engine.ops.table import QUIET, Array, GradRule, Op
from sot_notebook.support.frames import capture

Call: TypeAlias = Callable[..., Tensor]
Compute: TypeAlias = Callable[..., Array]
"""Takes an op's arrays and attributes, as its NumPy form does."""

_OPERAND_ERRORS = IndexError, ValueError, TypeError, ZeroDivisionError, OverflowError

_TEMPLATE = """
def bind(op, compute, rules, otherwise):
    may_view = op.is_view

    def call({parameters}):
        if {is_unusual}:
            return otherwise({arguments})
        try:
            array = quiet().run(compute, {arrays})
        except OPERAND_ERRORS as error:
            reject(op, {inputs}, error)
        if type(array) is not ndarray and isinstance(array, generic):
            array = asarray(array)  # NumPy gives a scalar for a result with no axes.
        output = new(Tensor)
        output._array = array
        output._dtype = result_type = BY_NUMPY[array.dtype]
        output._storage = shared_storage(array, {inputs}) if may_view else None
        output._edge = node = None
        if {has_edge} and state.grad_enabled and result_type.is_floating and (rule := {rule}):
            node = new(OpNode)
            node.edges = {edges}
            node.outputs = ((array.shape, result_type),)
            node.stack = capture(getframe(1))
            node.layers = state.layers
            node.sequence = tick()
            node.op = op
            node.rule = rule
            node.attrs = {attrs}
            node.operands = {inputs} if rule.saves_all else rule.pick({inputs})
            if rule.saves_output:
                node.result = output._alias()
            if rule.keeps_shapes:
                node.shapes = {shapes}
            output._edge = node, 0
        if installed:
            notify("op", op, {inputs}, {attrs}, output, node)
        return output

    return call
"""

_WITH_LOOPS = {
    "parameters": "*inputs, **attrs",
    "arguments": "",
    "is_unusual": "False",
    "inputs": "inputs",
    "attrs": "attrs",
    "arrays": "*[x._array for x in inputs], **attrs",
    "has_edge": "inputs",
    "rule": "rules[tuple([x._edge is not None for x in inputs])]",
    "edges": "[x._edge if op.input_name(at) in op.derivatives else None"
    " for at, x in enumerate(inputs)]",
    "shapes": "[x._array.shape for x in inputs]",
}


def general_call(op: Op, compute: Compute) -> Call:
    """Runs `op` on any tensors that `compute` can take as they are."""
    return _compiled(**_WITH_LOOPS)(op, compute, _rules(op), None)


def fast_call(op: Op, compute: Compute, otherwise: Call) -> Call:
    """Runs `op` on CPU tensors that need no cast, and hands any other call to `otherwise`."""
    names = [f"x{position}" for position in range(len(op.inputs))]

    def each(form: str, between: str = ", ") -> str:
        return between.join(form.format(name) for name in names)

    usual = [f"type({name}) in TENSORS" for name in names]
    if op.result is not None:
        usual += "x0._dtype.is_plain", *(f"{name}._dtype is x0._dtype" for name in names[1:])
    elif op.widens:
        usual += (f"not {name}._dtype.is_half" for name in names)
    keywords = [f"{name}={name}" for name in op.attributes]
    differentiable = [x for x, own in zip(names, op.inputs, strict=True) if own in op.derivatives]
    bind = _compiled(
        parameters=", ".join(
            [*names, *["/"] * bool(names), *["*"] * bool(keywords), *op.attributes]
        ),
        arguments=", ".join(names + keywords),
        is_unusual=f"not ({' and '.join(usual) or True}) or gpus_in_use or state.amp",
        inputs=f"({each('{},', ' ')})",
        attrs=f"{{{', '.join(f'{name!r}: {name}' for name in op.attributes)}}}",
        arrays=", ".join([f"{name}._array" for name in names] + keywords),
        has_edge=f"({' or '.join(f'{name}._edge' for name in differentiable) or False})",
        rule=f"rules[({each('{}._edge is not None,', ' ')})]",
        edges=f"({''.join(f'{x}._edge,' if x in differentiable else 'None,' for x in names)})",
        shapes=f"({each('{}._array.shape,', ' ')})",
    )
    return bind(op, compute, _rules(op), otherwise)


@cache
def _compiled(**spelling: str) -> Callable[..., Call]:
    scope = dict(_NAMES)
    source = _TEMPLATE.format_map(spelling)
    filename = f"<sot_notebook op {_compiled.cache_info().currsize}>"
    # So that a traceback through it shows its lines.
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    exec(compile(source, filename, "exec"), scope)
    bind: Callable[..., Call] = scope["bind"]
    return bind


class _Rules(dict[tuple[bool, ...], GradRule | None]):
    """An op's gradient rules, by which of its inputs want a gradient."""

    def __init__(self, op: Op) -> None:
        self._op = op

    def __missing__(self, wanted: tuple[bool, ...]) -> GradRule | None:
        self[wanted] = rule = self._op.grad_rule(wanted)
        return rule


_rules = cache(_Rules)


def _shared_storage(result: Array, inputs: Sequence[Tensor]) -> object:
    """The input's storage if `result` is a view of it. A reshape may have had to copy."""
    source = inputs[0]._array
    if type(source) is np.ndarray:
        is_view = result.base is source or np.may_share_memory(result, source)
    else:
        is_view = result.buffer is source.buffer
    return inputs[0]._shared() if is_view else None


def _reject(op: Op, inputs: Sequence[Tensor], error: Exception) -> NoReturn:
    kind = next(kind for kind in _OPERAND_ERRORS if isinstance(error, kind))
    raise kind(f"{op.name}({', '.join(map(describe, inputs))}): {str(error).strip()}") from None


_NAMES: dict[str, Any] = {
    "__name__": __name__,
    "BY_NUMPY": BY_NUMPY,
    "OPERAND_ERRORS": _OPERAND_ERRORS,
    "OpNode": OpNode,
    "TENSORS": (Tensor, Parameter),
    "Tensor": Tensor,
    "asarray": np.asarray,
    "capture": capture,
    "generic": np.generic,
    "getframe": sys._getframe,
    "gpus_in_use": gpus_in_use,
    "installed": installed,
    "ndarray": np.ndarray,
    "new": object.__new__,
    "notify": notify,
    "quiet": QUIET.copy,
    "reject": _reject,
    "shared_storage": _shared_storage,
    "state": state,
    "tick": tick,
}
