"""Wraps Paddle's watched functions once more, so that their calls go on the tape."""

import functools
import re
import sys
from typing import Any

from sot_notebook.diagnosis.events import Tensor
from sot_notebook.producers.autograd.arguments import FunctionTraits, OpCall, traits_of
from sot_notebook.producers.autograd.attachment import Attachment
from sot_notebook.producers.autograd.entries import is_usual
from sot_notebook.producers.autograd.forward import FORWARD_CALLS, ForwardReporter
from sot_notebook.producers.autograd.tape import Tape
from sot_notebook.producers.paddle.backward.reader import OPS
from sot_notebook.support.patches import Function, Watching

_COLLECTIVE = re.compile(
    r"c_|all_(reduce|gather|to_all)|broadcast$|reduce(_scatter)?$|barrier|p_(send|recv)"
    r"|(send|recv)_v2|partial_|global_|mp_allreduce|sync_|distributed_"
)
"""The ops that may wait for other processes."""


class TapedCalls:
    """The tape gets the `watched` form of a function, so a replay is reported as a step is."""

    def __init__(self, attachment: Attachment, forward: ForwardReporter) -> None:
        self._attachment = attachment
        self._forward = forward

    def op(self, traits: FunctionTraits, function: Function, watched: Function) -> Any:
        attachment, forward = self._attachment, self._forward
        if not is_usual(traits) or _COLLECTIVE.match(traits.op.name):
            return self._unusual_op(traits, function, watched)
        quickly = attachment.attempt_quickly

        @functools.wraps(function)
        def op(*args: Any, **kwargs: Any) -> Any:
            result = (function if forward.monitor.is_paused else watched)(*args, **kwargs)
            if (tape := forward.tape) is None:
                return result
            if quickly(tape.add_usual, watched, args, kwargs, result, sys._getframe(1)) is False:
                call = OpCall(traits, watched, args, kwargs)
                attachment.attempt(FORWARD_CALLS, _tape_afterwards, tape, call, result)
            return result

        return op

    def cut(self, watched: Function, is_flag: bool) -> Any:
        """For a call that cuts the graph. One that `is_flag` changes the tensor itself."""

        def taping(tensor: Tensor, *args: object) -> Watching:
            tape = self._forward.recording_tape
            # If the tensor enters the step later, its flag is read then.
            if tape is not None and (not is_flag or tensor in tape):
                yield from self._taping(traits_of("detach", OPS), watched, tensor, *args)
                if is_flag:
                    tape.add_leaf(tensor)

        return self._attachment.watched(watched, FORWARD_CALLS, taping, self._has_no_tape)

    def gradient(self, getter: Function) -> Function:
        """Paddle gives a new object each time that a `grad` is read."""

        def gradient_of(parameter: Tensor) -> Tensor | None:
            gradient, tape = getter(parameter), self._forward.tape
            if tape is not None and gradient is not None:
                tape.mark_gradient(gradient)
            return gradient

        return gradient_of

    def _unusual_op(self, traits: FunctionTraits, function: Function, watched: Function) -> Any:
        forward, taping = self._forward, functools.partial(self._taping, traits, watched)
        taped = self._attachment.watched(watched, FORWARD_CALLS, taping)

        @functools.wraps(function)
        def op(*args: Any, **kwargs: Any) -> Any:
            if self._has_no_tape():
                return (function if forward.monitor.is_paused else watched)(*args, **kwargs)
            return taped(*args, **kwargs)

        return op

    def _has_no_tape(self) -> bool:
        return (tape := self._forward.tape) is None or tape.thread is None

    def _taping(
        self, traits: FunctionTraits, watched: Function, /, *args: Any, **kwargs: Any
    ) -> Watching:
        tape, call = self._forward.recording_tape, OpCall(traits, watched, args, kwargs)
        if tape is not None and (entry := tape.begin(call, not _COLLECTIVE.match(traits.op.name))):
            result, error = yield
            if error is None:
                tape.end(entry, result)


def _tape_afterwards(tape: Tape, call: OpCall, result: object) -> None:
    if entry := tape.begin(call):
        tape.end(entry, result)
