"""The watchers that are the same for Paddle and PyTorch."""

import abc
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, ClassVar

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.diagnoser import Diagnoser
from sot_notebook.diagnosis.events import Rates, Tensor
from sot_notebook.producers.autograd.arguments import tensors_in
from sot_notebook.producers.autograd.attachment import Attachment, Isolation
from sot_notebook.producers.autograd.forward import ForwardReporter
from sot_notebook.producers.autograd.pacing import Pacer
from sot_notebook.producers.autograd.passes import CAPABILITY, PassStack
from sot_notebook.producers.autograd.reader import FrameworkReader
from sot_notebook.producers.failed_calls import failed_call
from sot_notebook.support.faults import Interruption
from sot_notebook.support.frames import RawStack, calling_frame
from sot_notebook.support.patches import Function, Watching


class Watchers(abc.ABC):
    """The base of a framework's hooks, which put their patches on through `attachment`."""

    pass_stack: ClassVar[type[PassStack]] = PassStack
    _pacer: Pacer

    def __init__(self, diagnoser: Diagnoser, reader: FrameworkReader, isolation: Isolation) -> None:
        self._monitor = monitor = diagnoser.monitor(reader)
        self.attachment = Attachment(diagnoser.note, monitor.guard, isolation)
        self._forward = ForwardReporter(reader, monitor)
        self._passes = self.pass_stack(reader, monitor, diagnoser.note)
        self._is_paused = partial(getattr, monitor, "is_paused")
        """It runs no Python code, which a compiler could see."""
        diagnoser.catch_up = lambda error: self.attachment.attempt("Errors", self._catch_up, error)

    @abc.abstractmethod
    def attach(self) -> None: ...

    @contextmanager
    def attached(self) -> Iterator[None]:
        with self.attachment:
            self.attach()
            yield

    def _paced(self, is_plain: Callable[..., bool], run: Function) -> Function:
        """Wrap a function that runs a backward pass, whose first argument is the roots.

        `is_plain` tells from the arguments whether the pass only accumulates gradients. A cheap
        pass has no watcher, since a generator would cost a small step too much.
        """
        attachment, pacer = self.attachment, self._pacer

        def watcher(*args: Any, **kwargs: Any) -> Watching:
            return self._full_pass(partial(run, *args, **kwargs), is_plain(*args, **kwargs))

        watched = attachment.watched(run, CAPABILITY, watcher)

        @wraps(run)
        def paced(*args: Any, **kwargs: Any) -> Any:
            is_cheap = self._monitor.is_paused and is_plain(*args, **kwargs)
            tape = attachment.attempt_quickly(pacer.start_cheap_pass, args[0]) if is_cheap else None
            if tape is None:
                return watched(*args, **kwargs)
            call, caller = partial(run, *args, **kwargs), sys._getframe(1)
            try:
                result = call()
            except BaseException as error:
                failure = None if isinstance(error, Interruption) else error
                attachment.attempt(CAPABILITY, pacer.end_cheap_pass, tape, call, caller, failure)
                raise
            attachment.attempt(CAPABILITY, pacer.end_cheap_pass, tape, call, caller, None)
            return result

        return attachment.exempt(paced)

    def _full_pass(self, call: partial[Any], is_plain: bool) -> Watching:
        roots = [*tensors_in(call.args[0], self._forward.reader.tensor_type)]
        return self._pacer.full_pass(call, roots, is_plain)

    def _custom(self, function: type, /, *args: Any, **kwargs: Any) -> Watching:
        """An op whose derivative the user wrote."""
        self._forward.cannot_replay(f"{function.__name__} has a derivative of its own")
        with self._forward.hidden():
            result, _ = yield
        site = self._forward.reader.call_site(calling_frame())
        self._forward.opaque(function.__name__, site, [args, kwargs], result)

    def _catch_up(self, error: Exception | None) -> None:
        self._pacer.catch_up(has_raised=error is not None)
        if error is not None and (event := failed_call(error, self._forward.reader)):
            self._monitor.emit(event)

    def _scaling(self, scaler: object, *args: object, **kwargs: object) -> Watching:
        result, _ = yield
        scale = vars(scaler).get("_scale")  # A scaler that is switched off has none.
        for scaled in () if scale is None else tensors_in(result, self._forward.reader.tensor_type):
            self._loss_scaled(scaled, scale)

    def _loss_scaled(self, scaled: Tensor, scale: Tensor | float) -> None:
        if tape := self._forward.recording_tape:
            tape.note(self._loss_scaled, scaled, scale)
        self._monitor.emit(events.LossScaled(scaled, scale))

    def _stepped(
        self,
        parameters: Sequence[Tensor],
        gradients: Sequence[Tensor | None],
        epsilons: Iterable[object],
        optimizer: object,
        rates: Rates,
        stack: RawStack,
    ) -> None:
        epsilon = min([it for it in epsilons if isinstance(it, int | float)], default=None)
        details = stack, epsilon, optimizer, rates
        self._monitor.emit(events.OptimizerStepped(parameters, gradients, *details))

    def _scaler_decided(self, parameters: Sequence[Tensor], skipped: bool) -> None:
        self._monitor.emit(events.ScalerDecided(self._monitor.nodes(parameters), skipped))
        self._monitor.stop_if_bad()
