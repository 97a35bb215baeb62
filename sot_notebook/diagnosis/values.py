"""Follows non-finite elements through the forward pass, from tensor to tensor."""

import math
from collections.abc import Sequence

import numpy as np

from sot_notebook.diagnosis.blame import Step, blame_forward, given
from sot_notebook.diagnosis.events import Array, Call, Framework, GradNode, Tensor
from sot_notebook.diagnosis.origins import (
    Kind,
    Mask,
    Operand,
    Origin,
    Taints,
    add_taint,
    covered,
    nonfinite,
)
from sot_notebook.diagnosis.vocabulary import canonical
from sot_notebook.support.frames import RawStack
from sot_notebook.support.weak import WeakIdentityMap


class Values:
    """Keeps, for each live tensor that is not finite, where its elements came from."""

    def __init__(self, framework: Framework) -> None:
        self._framework = framework
        self._taints: WeakIdentityMap[Taints] = WeakIdentityMap()

    def __bool__(self) -> bool:
        return bool(self._taints)

    def spoiled(self, tensor: Tensor) -> Array | None:
        """The tensor's values if any is not finite. A healthy tensor is not copied."""
        if math.isfinite(self._framework.norm(tensor)):
            return None
        values = self._framework.array(tensor)
        return None if np.isfinite(values).all() else values

    def are_finite(self, inputs: Sequence[Tensor], output: Tensor) -> bool:
        """A quick test of an op, which may say no for an output that is only large."""
        return not self._taints.has_any(inputs) and math.isfinite(self._framework.norm(output))

    def knows(self, tensor: Tensor) -> bool:
        return self._taints.get(tensor) is not None

    def created(self, tensor: Tensor, stack: RawStack) -> None:
        values = self.spoiled(tensor)
        if values is not None:
            dtype = self._framework.layout(tensor)[1]
            step, bad = Step("forward", "", stack, None, values, dtype), nonfinite(values)
            self._taints[tensor] = {given(step, "data", bad): bad}

    def copied(self, source: Tensor | None, copy: Tensor) -> None:
        taints = None if source is None else self._taints.get(source)
        if taints:
            self._taints[copy] = taints

    def forget(self, tensor: Tensor) -> None:
        self._taints.discard(tensor)

    def forward(self, call: Call) -> None:
        inputs = call.inputs.values()
        seen = [t for t in map(self._taints.get, inputs) if t] if self._taints else []
        for output in call.outputs:
            values = self.spoiled(output)
            if values is not None:
                seen.append(self._blame(call, output, values))
                self._taints[output] = seen[-1]
            elif self._taints:
                self._taints.discard(output)
        if seen:
            for node in call.nodes:
                node.taints = seen

    def taints(self, tensor: Tensor, stack: RawStack) -> Taints:
        """Where the tensor's non-finite elements came from. `stack` is where it is being used."""
        values = self.spoiled(tensor)
        if values is None:
            return {}
        return self._operand("", tensor, "", stack, self._framework.node(tensor)).taints

    def operands_of(self, node: GradNode) -> list[Operand]:
        """What a node's derivative reads, with the taints that the forward call saw on it."""
        return [
            self._operand(name, value, canonical(node.op), node.stack, node, node.taints)
            for name, value in self._framework.operands(node).items()
        ]

    def _blame(self, call: Call, output: Tensor, values: Array) -> Taints:
        op, node = canonical(call.op), next(iter(call.nodes), None)
        replay = call.replay if len(call.outputs) == 1 else None
        operands = []
        for name, value in call.inputs.items():
            if value is output:
                # Written in place, so the old values are gone; their taints are not.
                taints, replay = self._taints.get(output) or {}, None
                operands.append(Operand(name, _as_before(values, taints), taints, known=False))
            else:
                operands.append(self._operand(name, value, op, call.stack, node))
        dtype = self._framework.layout(output)[1]
        step = Step("forward", op, call.stack, node, values, dtype, operands, replay=replay)
        return blame_forward(step)

    def _operand(
        self,
        name: str,
        value: Tensor | float,
        op: str,
        stack: RawStack,
        node: GradNode | None,
        known: Sequence[Taints] = (),
    ) -> Operand:
        number = isinstance(value, int | float)
        values = np.asarray(value) if number else self._framework.array(value)
        if values.dtype.kind != "f" or np.isfinite(values).all():
            return Operand(name, values)
        bad = nonfinite(values)
        taints: Taints = {}
        # A framework may hand back a saved tensor as a new object, known only by its pattern.
        matches = (t for t in (known[::-1] if name == "out" else known) if _fits(t, bad))
        noted = self._taints.get(value) or next(matches, {})
        for origin, mask in noted.items():
            if mask.shape == bad.shape:
                add_taint(taints, origin, mask & bad)
        rest = bad & ~covered(taints.values(), bad.shape)
        if rest.any():
            dtype = "" if number else self._framework.layout(value)[1]
            step = Step("forward", op, stack, node, values, dtype)
            taints[self._unobserved(value, step, rest)] = rest
            if not number:
                self._taints[value] = taints
        return Operand(name, values, taints)

    def _unobserved(self, value: Tensor | float, step: Step, mask: Mask) -> Origin:
        """The origin of elements that no event accounts for."""
        if isinstance(value, float):
            return given(step, "data", mask)
        write = self._framework.last_write(value)
        kind: Kind = "earlier" if write is None else "written"
        origin = given(step, kind, mask)
        holder = self._framework.node(value)
        if holder is not None and holder.leaf is not None:
            origin.parameter, origin.deliberate = holder, False
        if write is not None:
            origin.stack, origin.node = write, None
        return origin


def _fits(taints: Taints, bad: Mask) -> bool:
    masks = taints.values()
    same_shape = all(mask.shape == bad.shape for mask in masks)
    return same_shape and np.array_equal(covered(masks, bad.shape), bad)


def _as_before(values: Array, taints: Taints) -> Array:
    """A stand-in for the values that an in-place op overwrote, non-finite where they were."""
    before = np.ones_like(values)
    for origin, mask in taints.items():
        before[mask] = origin.sample.value
    return before
