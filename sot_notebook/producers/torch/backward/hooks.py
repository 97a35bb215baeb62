"""Where the diagnosis attaches to PyTorch."""

import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial, update_wrapper
from types import FunctionType
from typing import Any

import torch

from sot_notebook.diagnosis import Diagnoser
from sot_notebook.diagnosis.events import Tensor
from sot_notebook.producers.autograd.watchers import Watchers
from sot_notebook.producers.torch.backward import postmortem, regions, warned
from sot_notebook.producers.torch.backward.gradients import CAPABILITY, Follower
from sot_notebook.producers.torch.backward.graphs import Graphs
from sot_notebook.producers.torch.backward.mode import Mode, is_tracing
from sot_notebook.producers.torch.backward.reader import TorchReader
from sot_notebook.support.imports import after_import
from sot_notebook.support.patches import Function, Patches, Watching
from sot_notebook.trace.backward import Diagnosis

_CUSTOM = "Custom functions"


def post_mortem(error: BaseException | None, diagnoser: Diagnoser) -> Diagnosis | None:
    return postmortem.diagnose(error, diagnoser) if isinstance(error, Exception) else None


@contextmanager
def observing(diagnoser: Diagnoser) -> Iterator[None]:
    hooks = _Hooks(diagnoser)
    with hooks.attachment:
        hooks.attach()
        yield


class _Host:
    def __init__(self) -> None:
        self._thread = threading.get_ident()
        self.set_compiler = torch._C._dynamo.eval_frame.set_eval_frame

    def exempt(self, function: Function) -> Function:
        """Dynamo marks the code, so this marks a copy, which goes with the patch."""
        native, code = torch._C._dynamo.eval_frame, function.__code__.replace()
        strategy = native._FrameExecStrategy(native._FrameAction.SKIP, native._FrameAction.DEFAULT)
        native.set_code_exec_strategy(code, strategy)
        copy = FunctionType(code, function.__globals__, closure=function.__closure__)
        return update_wrapper(copy, getattr(function, "__wrapped__", function))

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


class _Hooks(Watchers):
    def __init__(self, diagnoser: Diagnoser) -> None:
        reader = TorchReader()
        super().__init__(diagnoser, reader, _Host())
        self._follower = Follower(self.attachment, reader, self._passes)
        self._mode = Mode(self.attachment, self._forward, self._follower.hooking)
        self._regions = regions.Regions(self.attachment, reader, self._forward, self._mode)
        self._graphs = Graphs(self.attachment, reader, self._regions, diagnoser.note)
        self._follower.unclaimed = self._regions.backward_inside
        self._passes.look_closer = self._graphs.look_closer

    def attach(self) -> None:
        attachment, functions = self.attachment, "torch.autograd.function"
        attachment.defer(self._follower.close)
        attachment.defer(partial(self._mode.switch, False))
        attachment.defer(self._regions.close)
        attachment.watch("torch.autograd:_engine_run_backward", CAPABILITY, self._follower.backward)
        attachment.watch(f"{functions}:_SingleLevelFunction.apply", _CUSTOM, self._custom)
        attachment.watch(f"{functions}:BackwardCFunction.apply", _CUSTOM, self._custom_backward)
        with attachment.liftable():
            attachment.replace(warned.SHOW, "The lines of warnings", warned.relocating)
            watch = attachment.watch
            watch("torch.optim:Optimizer._optimizer_step_code", "Optimizer steps", self._stepping)
            watch("torch.amp:GradScaler.step", "Skipped steps", self._scaled)
            watch(
                "torch.utils.data.dataloader:_BaseDataLoaderIter.__next__", "Batches", self._loading
            )
            for layer in regions.FUSED_LAYERS:
                watch(f"torch.nn:{layer}.forward", "Fused layers", self._regions.fused)
        # Importing Dynamo takes seconds, so it is left to the code that wants it.
        if regions.DYNAMO in sys.modules:
            self._attach_to_dynamo()
        else:
            waiting = ExitStack()
            attachment.defer(waiting.close)
            # Whichever thread imports it, and without failing that import.
            attach = partial(
                Patches.attempt, attachment, "Compiled regions", self._attach_to_dynamo
            )
            waiting.enter_context(after_import(regions.DYNAMO, attach))
        self._mode.switch(True)

    def _attach_to_dynamo(self) -> None:
        self.attachment.watch(regions.BOUNDARY, "Compiled regions", self._regions.crossing)
        self._graphs.attach()

    def _custom(self, function: type, /, *args: Any, **kwargs: Any) -> Watching:
        if self._mode.is_on() and not is_tracing():
            yield from super()._custom(function, *args, **kwargs)

    def _custom_backward(self, native: Any, *gradients: Tensor) -> Watching:
        """Checkpointing runs a piece of the forward pass in here."""
        node = self._passes.running.node if self._passes.running else None
        if node is not None and node.custom and node.stack and self._regions.open is None:
            with self._mode.switched(True):
                yield

    def _stepping(self, optimizer: Any) -> Watching:
        yield
        self._stepped(_parameters(optimizer))

    def _scaled(self, scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Watching:
        _, error = yield
        if error is None and scaler.is_enabled():
            found = scaler._found_inf_per_device(optimizer).values()
            self._monitor.scaler_decided(_parameters(optimizer), skipped=any(map(bool, found)))


def _parameters(optimizer: Any) -> list[Tensor]:
    return [tensor for group in optimizer.param_groups for tensor in group["params"]]
