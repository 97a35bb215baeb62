"""Where the diagnosis attaches to PyTorch."""

import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from sot_notebook.adapters.autograd.attachment import Attachment, calling_frame
from sot_notebook.adapters.autograd.forward import Forward
from sot_notebook.adapters.autograd.passes import Passes
from sot_notebook.adapters.imports import after_import
from sot_notebook.adapters.patches import Function, Watching
from sot_notebook.adapters.torch.backward import regions
from sot_notebook.adapters.torch.backward.gradients import CAPABILITY, Follower
from sot_notebook.adapters.torch.backward.mode import Mode, is_tracing
from sot_notebook.adapters.torch.backward.reader import TorchReader
from sot_notebook.diagnosis import Diagnoser
from sot_notebook.diagnosis.events import Tensor

_CUSTOM = "Custom functions"


@contextmanager
def observing(diagnoser: Diagnoser) -> Iterator[None]:
    """Report what PyTorch does in this thread to `diagnoser`."""
    hooks = _Hooks(diagnoser)
    with hooks.attachment:
        hooks.attach()
        yield


class _Host:
    def __init__(self) -> None:
        self._dynamo = torch._C._dynamo.eval_frame
        self._thread = threading.get_ident()
        self.set_compiler = self._dynamo.set_eval_frame

    def exempt(self, function: Function) -> None:
        actions = self._dynamo._FrameAction
        strategy = self._dynamo._FrameExecStrategy(actions.SKIP, actions.DEFAULT)
        self._dynamo.set_code_exec_strategy(function.__code__, strategy)

    def unseen(self) -> AbstractContextManager[object]:
        if not torch._C._len_torch_dispatch_stack():
            manager: AbstractContextManager[object] = torch._C.DisableTorchFunction()
            return manager
        both = ExitStack()
        both.enter_context(torch._C.DisableTorchFunction())
        both.enter_context(torch._C._DisableTorchDispatch())
        return both

    def is_observed_thread(self) -> bool:
        # A device's nodes run in a thread of the engine's, which Python did not start.
        return threading.get_ident() == self._thread or (
            torch._C._current_graph_task_id() >= 0
            and type(threading.current_thread()).__name__ == "_DummyThread"
        )


class _Hooks:
    def __init__(self, diagnoser: Diagnoser) -> None:
        self._reader = reader = TorchReader()
        self._monitor = monitor = diagnoser.monitor(reader)
        self.attachment = attachment = Attachment(diagnoser.note, monitor.faults, _Host())
        self._forward = Forward(reader, monitor)
        self._passes = Passes("torch", reader, monitor, diagnoser.note)
        self._follower = Follower(attachment, reader, self._passes)
        self._mode = Mode(attachment, self._forward, self._follower.hooking)
        self._regions = regions.Regions(
            attachment, reader, self._forward, self._mode, diagnoser.note
        )
        self._follower.unclaimed = self._regions.backward_inside

    def attach(self) -> None:
        attachment, functions = self.attachment, "torch.autograd.function"
        attachment.defer(self._follower.close)
        attachment.defer(partial(self._mode.switch, False))
        attachment.defer(self._regions.close)
        attachment.watch("torch.autograd:_engine_run_backward", CAPABILITY, self._follower.backward)
        attachment.watch(f"{functions}:_SingleLevelFunction.apply", _CUSTOM, self._custom)
        attachment.watch(f"{functions}:BackwardCFunction.apply", _CUSTOM, self._custom_backward)
        with attachment.liftable():
            watch = attachment.watch
            watch("torch.optim:Optimizer._optimizer_step_code", "Optimizer steps", self._stepped)
            watch("torch.amp:GradScaler.step", "Skipped steps", self._scaled)
            for layer in regions.FUSED_LAYERS:
                watch(f"torch.nn:{layer}.forward", "Fused layers", self._regions.fused)
        # Importing Dynamo takes seconds, so it is left to the code that wants it.
        if regions.DYNAMO in sys.modules:
            self._attach_to_dynamo()
        else:
            waiting = ExitStack()
            attachment.defer(waiting.close)
            waiting.enter_context(after_import(regions.DYNAMO, self._attach_to_dynamo))
        self._mode.switch(True)

    def _attach_to_dynamo(self) -> None:
        self.attachment.watch(regions.BOUNDARY, "Compiled regions", self._regions.crossing)

    def _custom(self, function: type, *args: Any, **kwargs: Any) -> Watching:
        if is_tracing() or not self._mode.is_on():
            return
        with self._forward.hidden():
            result, _ = yield
        place = self._reader.place(calling_frame())
        self._forward.opaque(function.__name__, place, [args, kwargs], result)

    def _custom_backward(self, native: Any, *gradients: Tensor) -> Watching:
        """Checkpointing runs a piece of the forward pass in here."""
        node = self._passes.running.node if self._passes.running else None
        if node is not None and node.custom and node.stack and not self._regions.inside:
            with self._mode.switched(True):
                yield

    def _stepped(self, optimizer: Any) -> Watching:
        yield
        self._monitor.optimizer_stepped(_parameters(optimizer))

    def _scaled(self, scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Watching:
        _, error = yield
        if error is None and scaler.is_enabled():
            found = scaler._found_inf_per_device(optimizer).values()
            self._monitor.scaler_decided(_parameters(optimizer), skipped=any(map(bool, found)))


def _parameters(optimizer: Any) -> list[Tensor]:
    return [tensor for group in optimizer.param_groups for tensor in group["params"]]
