"""Watches the calls that set a training loop up, and those between its passes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.events import Tensor
from sot_notebook.diagnosis.monitor import Monitor
from sot_notebook.support.frames import calling_stack
from sot_notebook.support.patches import Watching

NEW_OPTIMIZERS, CLEARING, MODES = "New optimizers", "Cleared gradients", "Changes of mode"


class LoopWatchers:
    """`held` lists the parameters of one of the framework's optimizers."""

    def __init__(self, monitor: Monitor, held: Callable[[Any], Sequence[Tensor]]) -> None:
        self._emit = monitor.emit
        self._reader = monitor.reader
        self._held = held
        self._is_changing_mode = False

    def making_parameter(self, parameter: Tensor, /, *args: object, **kwargs: object) -> Watching:
        _, error = yield
        if error is None:
            self._emit(events.ParameterMade(parameter, calling_stack()))

    def making_optimizer(self, optimizer: object, /, *args: object, **kwargs: object) -> Watching:
        _, error = yield
        if error is None:
            self._emit(events.OptimizerMade(optimizer, self._held(optimizer), calling_stack()))

    def clearing_optimizer(self, optimizer: object, /, *args: object, **kwargs: object) -> Watching:
        self._emit(events.GradientsCleared(partial(self._held, optimizer), calling_stack()))
        yield from ()

    def clearing(self, holder: object, /, *args: object, **kwargs: object) -> Watching:
        """`holder` is a layer, or one parameter."""
        listing = partial(self._reader.tensors_of, holder)
        self._emit(events.GradientsCleared(listing, calling_stack()))
        yield from ()

    def changing_mode(self, layer: object, /, *args: object, **kwargs: object) -> Watching:
        if self._is_changing_mode:  # A layer passes the call on to each of its own.
            return
        try:
            self._is_changing_mode = True
            _, error = yield
        finally:
            self._is_changing_mode = False
        if error is None:
            self._emit(events.ModeChanged(layer, self._reader.is_training(layer), calling_stack()))
