"""Runs one of Paddle's static programs eagerly, op by op."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import paddle

from sot_notebook.producers.paddle.backward.program_signatures import SETTINGS, eager_arguments

RunOp = Callable[[Any, str, tuple[Any, ...]], Any]
"""Given an op, its name in `_C_ops` and the arguments, calls that and returns the result."""

_GIVEN = ("pd_op.data", "builtin.parameter", "builtin.shadow_output")


class Unrepeatable(Exception):
    """The program cannot be run again so that each op has its line and its real result."""


def all_ops(block: Any) -> Iterator[Any]:
    """The ops of a block, each after those of the branches and loops in it."""
    for op in block.ops:
        for inner in op.blocks():
            yield from all_ops(inner)
        yield op


def listed_name(op: Any) -> str:
    """A batch norm counts as in place in a program, but it writes only to its statistics."""
    return str(op.name()).removeprefix("pd_op.").replace("batch_norm_", "batch_norm")


class EagerRun:
    """One run. `values` has a tensor for each input and parameter, by the id of its value."""

    def __init__(self, values: dict[int, Any], run_op: RunOp) -> None:
        self.values = values
        self._run_op = run_op

    def run_block(self, block: Any) -> list[Any]:
        """Return what the block yields to the branch or loop that holds it."""
        for op in block.ops:
            inputs = [*map(self._read, op.operands_source())]
            if op.name() == "cf.yield":
                return inputs
            if op.name() not in _GIVEN:
                self._bind(op.results(), self._results(op, inputs))
        return []

    def _read(self, value: Any) -> Any:
        """None for an input that is left out. Only `stop_gradient` shows a `detach`."""
        if value.is_same(paddle.pir.Value()):
            return None
        held = self.values[value.id]
        is_cut = isinstance(held, paddle.Tensor) and value.stop_gradient and not held.stop_gradient
        return held.detach() if is_cut else held

    def _bind(self, values: Sequence[Any], results: Sequence[Any]) -> None:
        self.values.update(zip((value.id for value in values), results, strict=False))

    def _results(self, op: Any, inputs: list[Any]) -> Sequence[Any]:
        match op.name():
            case "builtin.combine":
                return [inputs]
            case "pd_op.share_data_" | "pd_op.memcpy":
                return inputs
            case "builtin.split":
                return list(inputs[0])
            case "builtin.slice":
                return [inputs[0][op.attrs()["index"]]]
            case "pd_op.if":
                when_true, when_false = op.blocks()
                return self.run_block(when_true if inputs[0] else when_false)
            case "pd_op.while":
                (body,), (goes_on, *carried) = op.blocks(), inputs
                while goes_on:
                    self._bind(body.args(), carried)
                    goes_on, *carried = self.run_block(body)
                return carried
        return self._kernel_results(op, inputs)

    def _kernel_results(self, op: Any, inputs: list[Any]) -> Sequence[Any]:
        name = listed_name(op)
        if name not in SETTINGS:
            raise Unrepeatable(op.name())
        attributes = {key: op.attrs()[key] for key in op.get_attr_names()}
        named = dict(zip(op.get_input_names(), inputs, strict=True))
        result = self._run_op(op, name, eager_arguments(name, named, attributes))
        # Eager code is not given the results that only the derivative reads.
        is_hidden = op.get_output_intermediate_status()
        results = iter([result] if is_hidden.count(False) == 1 else result)
        return [None if hidden else next(results) for hidden in is_hidden]
