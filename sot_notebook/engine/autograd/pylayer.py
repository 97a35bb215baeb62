"""Ops whose derivative the user writes."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import Any

from sot_notebook.engine.core.events import installed, notify
from sot_notebook.engine.core.nodes import Edge, Gradients, GradNode
from sot_notebook.engine.core.state import state, swap_grad_enabled
from sot_notebook.engine.core.tensor import Tensor, describe
from sot_notebook.engine.ops.arithmetic import assign
from sot_notebook.engine.ops.creation import full, placed
from sot_notebook.support.frames import RawStack, capture


class PyLayerContext:
    """Carries tensors, and any attribute, from `forward` to `backward`."""

    def __init__(self) -> None:
        self._saved: tuple[Any, ...] = ()
        self._non_differentiable: tuple[Tensor, ...] = ()
        self._materialize_grads = True

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"ctx.{name} was not set in forward")

    def save_for_backward(self, *tensors: Any) -> None:
        self._saved = tensors

    def saved_tensor(self) -> tuple[Any, ...]:
        return self._saved

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        self._non_differentiable = outputs

    def mark_not_inplace(self, *inputs: Tensor) -> None:
        """Needs no action here: an input that `forward` returns always comes out as a view."""

    def set_materialize_grads(self, value: bool) -> None:
        """With False, `backward` gets None instead of zeros for an output that was not used."""
        self._materialize_grads = value


class PyLayer:
    """Subclass it with static `forward(ctx, ...)` and `backward(ctx, ...)`, and call `apply`.

    `backward` takes one gradient per tensor output and returns one per tensor input.
    """

    @staticmethod
    def forward(ctx: PyLayerContext, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("A PyLayer must define forward(ctx, ...)")

    @staticmethod
    def backward(ctx: PyLayerContext, *grads: Any) -> Any:
        raise NotImplementedError("A PyLayer must define backward(ctx, ...)")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        inputs = _tensors_in([*args, *kwargs.values()])
        edges = [tensor._edge for tensor in inputs]
        context = PyLayerContext()
        recording = swap_grad_enabled(False)
        try:
            result = cls.forward(context, *args, **kwargs)
        finally:
            swap_grad_enabled(recording)
        outputs = _tensors_in([result])
        if not outputs:
            raise TypeError(f"{cls.__name__}.forward must return at least one Tensor")
        node = None
        if recording and any(edges):
            node = PyLayerNode(cls, context, edges, outputs, capture(sys._getframe(1)))
            outputs = [node.attach(output, index) for index, output in enumerate(outputs)]
            result = _with_tensors(result, outputs)
        if installed:
            notify("pylayer", node, inputs, outputs)
        return result


class PyLayerNode(GradNode):
    """The GradNode that calls a PyLayer's `backward`."""

    phase = "PyLayer"

    def __init__(
        self,
        layer: type[PyLayer],
        context: PyLayerContext,
        edges: Sequence[Edge | None],
        outputs: Sequence[Tensor],
        stack: RawStack,
    ) -> None:
        super().__init__(edges, outputs, stack)
        self.layer = layer
        self.context = context
        self.places = [output.place for output in outputs]

    def attach(self, output: Tensor, index: int) -> Tensor:
        marked = any(output is other for other in self.context._non_differentiable)
        return output._alias(None if marked or not output.dtype.is_floating else (self, index))

    def name(self) -> str:
        return f"GradNodePyLayer_{self.layer.__name__}"

    def op_name(self) -> str:
        return self.layer.__name__

    def saved(self) -> dict[str, Tensor]:
        tensors = _tensors_in(self.context._saved)
        return {f"saved_tensor()[{index}]": tensor for index, tensor in enumerate(tensors)}

    def derive(self, received: Gradients, wanted: Sequence[Edge | None]) -> Gradients:
        # Copies, because `backward` may write to its arguments.
        grads = [None if gradient is None else assign(gradient) for gradient in received]
        for index, (shape, dtype) in enumerate(self.outputs):
            if grads[index] is None and self.context._materialize_grads:
                zeros = placed(full, self.places[index])
                grads[index] = zeros(shape=shape, value=0, dtype=dtype)
        state.deriving = False
        produced = _flattened([self.layer.backward(self.context, *grads)], depth=2)
        state.deriving = True
        self._check(produced)
        return produced

    def _check(self, produced: Sequence[Any]) -> None:
        method = f"{self.layer.__name__}.backward"
        if len(produced) != len(self.edges):
            self.mismatch = "count"
            raise ValueError(
                f"{method} must return one gradient for each of forward's {len(self.edges)} "
                f"tensor inputs, but returned {len(produced)}"
            )
        for position, (edge, gradient) in enumerate(zip(self.edges, produced, strict=True)):
            if gradient is None:
                continue
            if not isinstance(gradient, Tensor):
                self.mismatch = "shape"
                raise TypeError(
                    f"{method} must return tensors or None, not {type(gradient).__name__}"
                )
            if edge is not None and gradient.shape != (shape := list(edge[0].outputs[edge[1]][0])):
                self.mismatch = "shape"
                raise ValueError(
                    f"{method} returned {describe(gradient)} for input {position}, "
                    f"whose shape is {shape}"
                )

    def release(self) -> None:
        self.context = PyLayerContext()


def _flattened(values: Iterable[Any], depth: int = 1) -> list[Any]:
    flat = []
    for value in values:
        nested = depth and isinstance(value, list | tuple)
        flat.extend(_flattened(value, depth - 1) if nested else [value])
    return flat


def _tensors_in(values: Iterable[Any]) -> list[Tensor]:
    return [value for value in _flattened(values) if isinstance(value, Tensor)]


def _with_tensors(result: Any, tensors: Sequence[Tensor]) -> Any:
    if isinstance(result, Tensor):
        return tensors[0]
    remaining = iter(tensors)
    items = [next(remaining) if isinstance(item, Tensor) else item for item in result]
    return items if isinstance(result, list) else tuple(items)
