"""The files that `dump_backward_graph_path` asks for."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from sot_notebook.engine.autograd import failures
from sot_notebook.engine.autograd.passes import Backward
from sot_notebook.engine.core.nodes import GradNode


@contextmanager
def dumping_graph(backward: Backward, folder: str | os.PathLike[str]) -> Iterator[None]:
    """Write the graph when the pass ends, also if it fails."""
    # First, so that a bad path is found before the graph is freed.
    Path(folder).mkdir(parents=True, exist_ok=True)
    before = failures.last
    try:
        yield
    finally:
        failure = failures.last if failures.last is not before else None
        failed = failure.graph[failure.failed].node() if failure else None
        nodes = backward.nodes()
        stacks = (
            f"{_identity(node)} : {node.name()}\n{failures.format_stack(node.stack)}"
            for node in nodes
        )
        prefix = f"{datetime.now():%Y-%m-%d_%H-%M-%S.%f}"
        for name, text in {
            "backward_graph.dot": _dot(nodes, failed, forward=False),
            "ref_forward_graph.dot": _dot(nodes, failed, forward=True),
            "call_stack.log": "\n".join(stacks),
        }.items():
            Path(folder, f"{prefix}_{name}").write_text(text, encoding="utf-8")


def _dot(nodes: Sequence[GradNode], failed: GradNode | None, *, forward: bool) -> str:
    lines = ["digraph G {", "  node [shape=box]"]
    for node in nodes:
        mark = ", style=filled, fillcolor=salmon" if node is failed else ""
        label = _quoted(f"{node.name()}\nPtr: {_identity(node)}")
        lines.append(f"  {_quoted(_identity(node))} [label={label}{mark}]")
        for source, index in filter(None, node.edges):
            shape, dtype = source.outputs[index]
            ends = [
                _quoted(_identity(end)) for end in ((source, node) if forward else (node, source))
            ]
            lines.append(f"  {' -> '.join(ends)} [label={_quoted(f'{dtype.name}{list(shape)}')}]")
    return "\n".join([*lines, "}", ""])


def _identity(node: GradNode) -> str:
    return f"{id(node):#x}"


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'
