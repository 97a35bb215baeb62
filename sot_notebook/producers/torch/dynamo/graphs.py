"""Reads an FX graph."""

from collections.abc import Callable
from typing import Any

import torch

from sot_notebook.producers.torch.dynamo import values
from sot_notebook.producers.torch.versions import source_name
from sot_notebook.trace.location import Location
from sot_notebook.trace.translation import GraphOp


def is_op(node: Any) -> bool:
    return bool(node.op.startswith("call_"))


def op_name(node: Any) -> str:
    return str(getattr(node.target, "__name__", node.target))


def read_ops(graph: Any, locate: Callable[[object], Location | None]) -> tuple[GraphOp, ...]:
    return tuple(
        GraphOp(
            op_name(node),
            tuple(map(_value_name, node.all_input_nodes)),
            (node.name,),
            _result(node.meta.get("example_value")),
            locate(node),
        )
        for node in graph.nodes
        if is_op(node)
    )


def read_source(graph: Any) -> str:
    return str(graph.python_code(root_module="self").src).strip()


def _value_name(node: Any) -> str:
    source = getattr(node.meta.get("grapharg"), "source", None)
    return values.as_written(source_name(source)) if source is not None else str(node.name)


def _result(example: object) -> str:
    return values.array(example) if isinstance(example, torch.Tensor) else values.describe(example)
