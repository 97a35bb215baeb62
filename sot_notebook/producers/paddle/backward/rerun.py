"""Runs a `to_static` program again, op by op and on copies, so that a check can see inside it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import paddle

from sot_notebook.diagnosis.events import CallRaised, GraphNode, Tensor
from sot_notebook.diagnosis.monitor import Monitor
from sot_notebook.producers.autograd.arguments import OpCall, traits_of
from sot_notebook.producers.autograd.forward import ForwardReporter
from sot_notebook.producers.autograd.passes import CAPABILITY, PassStack
from sot_notebook.producers.autograd.reader import CallSite
from sot_notebook.producers.paddle.backward import program_lines
from sot_notebook.producers.paddle.backward.gradients import PaddleGradients
from sot_notebook.producers.paddle.backward.program_ops import EagerRun, Unrepeatable
from sot_notebook.producers.paddle.backward.program_signatures import eager_function
from sot_notebook.producers.paddle.backward.reader import OPS, PaddleReader
from sot_notebook.producers.paddle.frame_hook import IGNORE
from sot_notebook.producers.paddle.versions import is_supported
from sot_notebook.support.containers import tensors_in
from sot_notebook.support.errors import describe_error
from sot_notebook.support.faults import FaultGuard
from sot_notebook.support.patches import Function, Patches

_REFUSALS = Unrepeatable, MemoryError, OSError, RuntimeError, ValueError
"""After any of these, the verdict stops at the call and says so."""
_TOLERANCE = 0.02
"""The real run may have fused ops, in half precision."""


class _OpRaised(Unrepeatable):
    def __init__(self, event: CallRaised) -> None:
        self.event = event


class ProgramCall:
    """All that is needed to repeat one call of a program. It is made just before that call."""

    def __init__(self, runner: Any, graph: Any, site: CallSite, given: Sequence[object]) -> None:
        self.stack = site.stack
        self.nodes: Sequence[GraphNode] = []
        self.gradients: dict[int, Tensor] = {}
        """What the running pass has sent to each of its outputs."""
        self._runner, self._graph, self._layer = runner, graph, site.layer
        self._inputs = [
            (it.detach(), it.stop_gradient) if isinstance(it, paddle.Tensor) else (it, True)
            for it in given
            if isinstance(it, paddle.Tensor | np.ndarray)
        ]
        self._outputs: list[Tensor] = []
        self._random = paddle.get_rng_state()

    def finished(self, outputs: Sequence[Tensor]) -> None:
        self._outputs = [output.detach() for output in outputs]

    def release(self) -> None:
        self._inputs, self._outputs = [], []

    def repeat(self, check: type, backward: bool) -> tuple[Any, Sequence[Tensor]] | None:
        """None unless it gives the real run's outputs, as it will not if an input has changed."""
        if not self._outputs:
            return None
        guard, reader = FaultGuard(IGNORE, expected=_REFUSALS), PaddleReader()
        monitor = Monitor(reader, [check], guard)
        with self._as_it_was(), Patches(IGNORE) as patches, guard:
            patches.defer(reader.close)
            forward = ForwardReporter(reader, monitor)
            passes = PassStack(reader, monitor, IGNORE)  # Notes on a copy are not for the user.
            gradients = PaddleGradients(patches, reader, forward, passes, IGNORE)
            outputs = self._forward(forward)
            for output, real in zip(outputs, self._outputs, strict=True):
                _require_alike(reader.array(output), reader.array(real))
            if backward:
                run = patches.watched(_run_backward, CAPABILITY, gradients.backward)
                self._backward(outputs, run)
        return None if guard.has_failed else (monitor.checks[0], outputs)

    def failing_op(self) -> CallRaised | None:
        """For a call that raised, the op that raises when it is run again."""
        guard, reader = FaultGuard(IGNORE, expected=_REFUSALS), PaddleReader()
        with self._as_it_was(), Patches(IGNORE) as patches, guard:
            patches.defer(reader.close)
            try:
                self._forward(ForwardReporter(reader, Monitor(reader, [], guard)))
            except _OpRaised as raised:
                return raised.event
        return None

    def _forward(self, forward: ForwardReporter) -> list[Tensor]:
        if not is_supported():
            raise Unrepeatable("this version's ops may take other arguments")
        runner, program = self._runner, self._runner._origin_main_program
        sites = program_lines.sites_of(program, self._graph)

        def run_op(op: Any, name: str, args: tuple[Any, ...]) -> Any:
            call = OpCall(traits_of(name, OPS), eager_function(name), args, {})
            inner = sites.get(op.id(), CallSite([]))
            site = CallSite([*inner.stack, *self.stack], inner.layer or self._layer)
            try:
                result = call.function(*args)
            except Exception as error:
                given = list(tensors_in(args, paddle.Tensor))
                event = CallRaised(
                    call.traits.op, site.stack, site.layer, describe_error(error), given
                )
                raise _OpRaised(event) from None
            if name != "empty":
                forward.op(call, result, site)
            return result

        given = [*self._inputs, *((it, it.stop_gradient) for it in runner._params)]
        values = zip([*runner._inputs.var_list, *runner._param_values], given, strict=True)
        run = EagerRun({value.id: _copy(*tensor) for value, tensor in values}, run_op)
        run.run_block(program.global_block())
        return [run.values[value.id] for value in runner._outputs.var_list]

    def _backward(self, outputs: Sequence[Tensor], run: Function) -> None:
        # What was not finite already is another op's doing.
        seeds = [paddle.nan_to_num(it.detach(), 0, 0, 0) for it in self.gradients.values()]
        run([outputs[position] for position in self.gradients], seeds, False)

    @contextmanager
    def _as_it_was(self) -> Iterator[None]:
        now = paddle.get_rng_state()
        try:
            paddle.set_rng_state(self._random)
            # Autocast's casts are ops of the program.
            with paddle.enable_grad(), paddle.amp.auto_cast(enable=False):
                yield
        finally:
            paddle.set_rng_state(now)


def _run_backward(roots: Sequence[Tensor], seeds: Sequence[Tensor], retain: bool) -> None:
    paddle.autograd.backward(roots, seeds, retain)


def _copy(tensor: Tensor, stop_gradient: bool) -> Tensor:
    if type(tensor) is np.ndarray:
        return paddle.to_tensor(tensor)
    # A recurrent layer has a state for its dropout that may hold no memory.
    copy = tensor.detach().clone() if tensor._is_initialized() else tensor.detach()
    copy.stop_gradient = stop_gradient
    return copy


def _require_alike(again: Any, real: Any) -> None:
    scale = np.abs(real[np.isfinite(real)]).max(initial=0)
    if again.shape != real.shape or not np.allclose(again, real, 0, _TOLERANCE * scale, True):
        raise Unrepeatable("it gave other results")
