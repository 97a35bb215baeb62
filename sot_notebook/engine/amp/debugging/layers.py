"""`check_layer_numerics`: the checker for one layer's forward and backward."""

import functools
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

from sot_notebook.engine.core.nodes import Gradients, GradNode
from sot_notebook.engine.core.observers import Observer, install, observing, uninstall
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.flags.checker import Checker
from sot_notebook.engine.ops.table import Op
from sot_notebook.support.frames import capture

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class _BackwardChecker(Observer):
    """Checks the nodes that it is given, and is installed only while one of them is alive."""

    def __init__(self) -> None:
        self._watched: set[int] = set()

    def watch(self, node: GradNode) -> None:
        if not self._watched:
            install(self, all_threads=True)
        self._watched.add(id(node))
        weakref.finalize(node, self._forget, id(node))

    def node_finished(self, node: GradNode, received: Gradients, produced: Gradients) -> None:
        if id(node) in self._watched:
            Checker().node_finished(node, received, produced)

    def _forget(self, key: int) -> None:
        self._watched.discard(key)
        if not self._watched:
            uninstall(self)


_backward = _BackwardChecker()


class _ForwardChecker(Checker):
    def op(
        self,
        op: Op,
        inputs: Sequence[Tensor],
        attrs: Mapping[str, Any],
        output: Tensor,
        node: GradNode | None,
    ) -> None:
        super().op(op, inputs, attrs, output, node)
        if node is not None:
            _backward.watch(node)


def check_layer_numerics(func: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Decorate a `forward`: a NaN or Inf in its inputs, its ops or their gradients is an error."""

    @functools.wraps(func)
    def checked(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        with observing(_ForwardChecker()) as checker:
            for given in (*args, *kwargs.values()):
                if isinstance(given, Tensor) and given.dtype.is_floating:
                    checker.check(given, "input", given.name, capture(sys._getframe(1)))
            return func(*args, **kwargs)

    return checked
