"""The observer behind unique names, the stack dumps and the checksum log."""

import hashlib
import os
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from sot_notebook.engine.autograd.failures import format_stack
from sot_notebook.engine.core.nodes import AccumulationNode, Gradients, GradNode
from sot_notebook.engine.core.observers import Observer
from sot_notebook.engine.core.tensor import Parameter, Tensor
from sot_notebook.engine.ops.table import Op
from sot_notebook.support.frames import capture


def for_this_process(path: str) -> str:
    return f"{path}.{os.getpid()}"


def append(path: str, text: str) -> None:
    """Append to a file, opening it each time so that it is whole after a crash or a fork."""
    with open(path, "a", encoding="utf-8") as file:
        file.write(text)


class Dumper(Observer):
    """Names each op, as in `add1`, and writes to whichever paths are set."""

    def __init__(self) -> None:
        self.api_stacks = ""
        self.node_stacks = ""
        self.checksums = ""
        self.precision = 3
        self.binary = False
        self._calls: Counter[str] = Counter()

    def restart_numbering(self) -> None:
        self._calls.clear()

    def op(
        self,
        op: Op,
        inputs: Sequence[Tensor],
        attrs: Mapping[str, Any],
        output: Tensor,
        node: GradNode | None,
    ) -> None:
        self._record(op.name, node, [output])

    def pylayer(
        self, node: GradNode | None, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        if node is not None:
            self._record("pylayer", node, outputs)

    def _record(self, op: str, node: GradNode | None, outputs: Sequence[Tensor]) -> None:
        self._calls[op] += 1
        call = f"{op}{self._calls[op]}"
        for output in outputs:
            self._log(name := _tensor_name(call, output), output)
            # An optimizer writes to a parameter, whose name the program may rely on.
            output.name = output.name if isinstance(output, Parameter) else name
        if self.api_stacks:
            stack = format_stack(capture(sys._getframe()))
            append(for_this_process(self.api_stacks), f"{call} : \n{stack}\n")
        if node is None:
            return
        node.unique_name = call
        if self.node_stacks:
            header = f"GradNodeBase {node.name()} ptr : {id(node):#x} call stack: \n"
            append(for_this_process(self.node_stacks), f"{header}{format_stack(node.stack)}\n")

    def node_finished(self, node: GradNode, received: Gradients, produced: Gradients) -> None:
        for edge, gradient in zip(node.edges, produced, strict=True):
            if edge is not None and gradient is not None:
                self._log(f"{_receiver_name(edge[0], gradient)}@Grad", gradient)

    def _log(self, name: str, tensor: Tensor) -> None:
        if self.checksums:
            append(self.checksums, f"{name}:{self._md5(tensor)}\n")

    def _md5(self, tensor: Tensor) -> str:
        """A tensor's checksum as Paddle computes it, so that the two logs can be compared."""
        values = tensor._read()
        if self.binary:
            data = values.tobytes()
        else:
            data = "".join([f"{x:.{self.precision}f}" for x in values.ravel().tolist()]).encode()
        return hashlib.md5(data, usedforsecurity=False).hexdigest()


def _receiver_name(node: GradNode, gradient: Tensor) -> str:
    """The name of the tensor whose gradient `node` is sent. One from before the log has none."""
    leaf = node.leaf() if isinstance(node, AccumulationNode) else None
    if leaf is not None and leaf.name:
        return leaf.name
    return _tensor_name(node.unique_name or "leaf", gradient)


def _tensor_name(call: str, tensor: Tensor) -> str:
    return f"{call}_out_{tensor.dtype.name}_{'x'.join(map(str, tensor.shape))}"
