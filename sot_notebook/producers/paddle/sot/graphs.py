"""Reads SOT's graph, a `StatementIR`."""

from collections.abc import Callable, Iterator
from typing import Any

from sot_notebook.producers.paddle.sot import values
from sot_notebook.trace.location import Location
from sot_notebook.trace.translation import GraphOp


def op_name(statement: Any) -> str:
    return str(statement.name).rpartition(".")[2].strip("_" if statement.name[:2] == "__" else "")


def read_ops(
    graph: Any, describer: values.SotDescriber, locate: Callable[[object], Location | None]
) -> tuple[GraphOp, ...]:
    def result(symbol: str) -> str:
        meta = next((it for key, it in graph.symbol_meta_map.items() if key == symbol), None)
        return "" if meta is None else values.array(meta)

    return tuple(
        GraphOp(
            op_name(statement),
            tuple(map(describer.name, _symbols(statement.inputs))),
            tuple(map(describer.name, _symbols(statement.outputs))),
            ", ".join(describer.arrays.get(it) or result(it) for it in _symbols(statement.outputs)),
            locate(statement),
        )
        for statement in graph.statements
    )


def read_source(graph: Any, describer: values.SotDescriber) -> str:
    """The statements as Python calls. A layer's call is shown under the name of its class."""

    def text(value: Any) -> str:
        if _is_symbol(value):
            return describer.name(value.name)
        if type(value) in (list, tuple):
            return f"[{', '.join(map(text, value))}]"
        if type(value) is slice:
            return f"slice({text(value.start)}, {text(value.stop)}, {text(value.step)})"
        return values.describe(value)

    lines = []
    for statement in graph.statements:
        args, kwargs = statement.inputs
        arguments = [*map(text, args), *(f"{key}={text(it)}" for key, it in kwargs.items())]
        callee = statement.name
        if statement.type == "method":
            callee = f"{arguments.pop(0)}.{callee}"
        lines.append(f"{text(statement.outputs)} = {callee}({', '.join(arguments)})")
    return "\n".join([*lines, f"return {text(graph.outputs)}"])


def _is_symbol(value: object) -> bool:
    return type(value).__name__ == "Symbol"


def _symbols(value: Any) -> Iterator[str]:
    if _is_symbol(value):
        yield value.name
    elif type(value) in (list, tuple, dict):
        for item in value.values() if type(value) is dict else value:
            yield from _symbols(item)
