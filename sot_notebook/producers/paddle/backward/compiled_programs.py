"""Reports each call of a `to_static` program, and keeps it until its backward pass."""

from collections.abc import Sequence
from types import FrameType
from typing import Any

import paddle

from sot_notebook.diagnosis.events import CallRaised, Tensor
from sot_notebook.diagnosis.ops import COMPILED_REGION
from sot_notebook.producers.autograd.attachment import Attachment
from sot_notebook.producers.autograd.forward import ForwardReporter
from sot_notebook.producers.failed_calls import whole_stack
from sot_notebook.producers.paddle import FOLDER
from sot_notebook.producers.paddle.backward import program_lines
from sot_notebook.producers.paddle.backward.program_errors import refused_op
from sot_notebook.producers.paddle.backward.reader import PaddleReader
from sot_notebook.producers.paddle.backward.rerun import ProgramCall
from sot_notebook.support.errors import error_text
from sot_notebook.support.frames import calling_frame
from sot_notebook.support.patches import Watching
from sot_notebook.support.resumed_code import SOT_GENERATED
from sot_notebook.support.weak import WeakValueMap

_CAPABILITY = "Compiled regions"
_RUNNER = "paddle.jit.dy2static.pir_partial_program:PartialProgramLayer"
_STATEMENTS = "paddle.jit.sot.symbolic.statement_ir"


class CompiledPrograms:
    """A program is one node to Paddle. What is kept here lets a check look inside it."""

    def __init__(
        self, attachment: Attachment, reader: PaddleReader, forward: ForwardReporter
    ) -> None:
        self._attachment = attachment
        self._reader = reader
        self._forward = forward
        self._calls: WeakValueMap[ProgramCall] = WeakValueMap()
        """Each is held by its hooks on its node."""
        self._failed: ProgramCall | None = None
        """The latest call, if it raised."""
        reader.compiled_calls = self._calls.values

    def attach(self) -> None:
        watch = self._attachment.watch
        watch(f"{_RUNNER}.__call__", _CAPABILITY, self._calling)
        watch(f"{_RUNNER}.sot_call", _CAPABILITY, self._calling)
        for kind in "Api", "Method", "Layer":
            watch(
                f"{_STATEMENTS}:{kind}Statement.__init__", _CAPABILITY, program_lines.note_statement
            )

    def pass_finished(self, retain: bool) -> None:
        """A pass uses up the calls that it goes through, unless it keeps their graph."""
        for call in self._calls.values():
            if call.gradients and not retain:
                call.release()
            call.gradients.clear()

    def failed_call(self, error: Exception) -> CallRaised | None:
        """If `error` came out of `to_static`, the op inside that raised."""
        stack = whole_stack(error)
        entries = [at for at, (code, _) in enumerate(stack) if code.co_name == "_perform_call"]
        if not entries:
            return None
        if self._failed is not None and "run_program" in error_text(error):
            return self._failed.failing_op()
        return refused_op(error, stack[entries[0] :])

    def _calling(self, runner: Any, inputs: Sequence[object]) -> Watching:
        self._forward.cannot_replay("compiled code is called")
        reader, given = self._reader, paddle.utils.flatten(inputs)
        site = reader.call_site(_caller_of_program())
        call = ProgramCall(runner, program_lines.graph_of(calling_frame()), site, given)
        result, error = yield
        self._failed = None if error is None else call
        if error is not None:
            return
        tensors = {
            id(it): it for it in paddle.utils.flatten(result) if isinstance(it, paddle.Tensor)
        }
        outputs = list(tensors.values())
        call.nodes = self._forward.region(site, [given, runner._params], outputs)
        for node in call.nodes:
            node.op = COMPILED_REGION
        call.finished(outputs)
        self._calls[id(call)] = call
        for position, output in enumerate(outputs):
            if reader.node(output) in call.nodes:
                output._register_grad_hook(reader.detachable.make(_keep, call, position))


def _keep(call: ProgramCall, position: int, gradient: Tensor | None) -> None:
    if gradient is not None and gradient._is_initialized():
        call.gradients[position] = gradient


def _caller_of_program() -> FrameType:
    """The frame that called the compiled function. Those that SOT made for it are passed over."""
    frame = calling_frame(skip=FOLDER)
    while frame.f_back and SOT_GENERATED.match(frame.f_code.co_name):
        is_first = "$" not in frame.f_code.co_name
        frame = calling_frame(frame.f_back, FOLDER)
        if is_first:
            break
    return frame
