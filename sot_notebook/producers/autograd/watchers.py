"""The parts of a diagnosis, and the watchers, that are the same for Paddle and PyTorch."""

from collections.abc import Sequence
from typing import Any

from sot_notebook.diagnosis import Diagnoser
from sot_notebook.diagnosis.events import Tensor
from sot_notebook.producers.autograd.attachment import Attachment, Host, calling_frame
from sot_notebook.producers.autograd.forward import Forward
from sot_notebook.producers.autograd.passes import Passes
from sot_notebook.producers.autograd.reader import Reader
from sot_notebook.support.patches import Watching


class Watchers:
    """A framework's hooks extend this, and put it on with `attachment`."""

    def __init__(self, diagnoser: Diagnoser, reader: Reader, host: Host) -> None:
        self._place = reader.place
        self._monitor = monitor = diagnoser.monitor(reader)
        self.attachment = Attachment(diagnoser.note, monitor.faults, host)
        self._forward = Forward(reader, monitor)
        self._passes = Passes(diagnoser, reader, monitor)

    def _custom(self, function: type, /, *args: Any, **kwargs: Any) -> Watching:
        """An op whose derivative the user wrote."""
        with self._forward.hidden():
            result, _ = yield
        place = self._place(calling_frame())
        self._forward.opaque(function.__name__, place, [args, kwargs], result)

    def _loading(self, batches: object) -> Watching:
        batch, _ = yield
        self._forward.loaded(batch)

    def _stepped(self, parameters: Sequence[Tensor]) -> None:
        self._monitor.optimizer_stepped(parameters)
        self._passes.unseen.stepped(parameters, self._forward.latest_region)
