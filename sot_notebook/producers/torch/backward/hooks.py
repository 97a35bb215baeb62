"""Attaches the diagnosis to PyTorch: lists every patch, and takes them off at the end."""

import inspect
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial, wraps
from types import FrameType
from typing import Any

import torch

from sot_notebook.diagnosis.diagnoser import Diagnoser
from sot_notebook.diagnosis.events import ParameterMade, ParametersUpdated, Tensor
from sot_notebook.producers.autograd import loop
from sot_notebook.producers.autograd.attachment import Isolation
from sot_notebook.producers.autograd.forward import FORWARD_CALLS
from sot_notebook.producers.autograd.pacing import Pacer
from sot_notebook.producers.autograd.passes import CAPABILITY
from sot_notebook.producers.autograd.tape import untaped
from sot_notebook.producers.autograd.watchers import Watchers
from sot_notebook.producers.torch import FOLDER, exemption, versions
from sot_notebook.producers.torch.backward import compiled_regions as regions
from sot_notebook.producers.torch.backward import saved_copies, warning_lines, weak_references
from sot_notebook.producers.torch.backward.compiled_graphs import CompiledGraphs
from sot_notebook.producers.torch.backward.gradients import TorchGradients
from sot_notebook.producers.torch.backward.loaders import Loaders
from sot_notebook.producers.torch.backward.mode import (
    POP_MODE,
    FunctionMode,
    PoppedMode,
    is_tracing,
)
from sot_notebook.producers.torch.backward.passes import TorchPasses
from sot_notebook.producers.torch.backward.reader import ENGINE, TorchReader
from sot_notebook.producers.torch.backward.recomputation import Recomputations
from sot_notebook.producers.torch.backward.remains import post_mortem
from sot_notebook.producers.torch.backward.taping import TorchTaping
from sot_notebook.producers.torch.backward.threads import Threads
from sot_notebook.support.frames import calling_frame, calling_stack
from sot_notebook.support.imports import after_import
from sot_notebook.support.patches import Function, Patches, Watching

__all__ = ["observing", "post_mortem"]

_CUSTOM, _STEPS = "Custom functions", "Optimizer steps"
_OPTIMIZERS = "Adadelta", "Adagrad", "Adam", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "SGD"
"""AdamW's arithmetic is Adam's."""
_PROFILER_RANGE = [f"torch.autograd.profiler:record_function.__{it}__" for it in ("enter", "exit")]
"""Each optimizer's step is inside one."""
_DYNAMO_PATCHES = "torch._dynamo.eval_frame:TorchPatcher.patch"
_UNCOMPILED = "__dynamo_disable"
"""From its first call, `zero_grad` runs this attribute, even if it was bound before our patches."""
_SHARDING, _FSDP = "Sharded parameters", "torch.distributed.fsdp._fully_shard._fsdp_param"


def observing(diagnoser: Diagnoser) -> AbstractContextManager[None]:
    return _TorchHooks(diagnoser).attached()


class _TorchIsolation(Isolation):
    """Hides our code from Dynamo and from function and dispatch modes."""

    def exempt(self, function: Function) -> Function:
        return exemption.exempt(function)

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
        return threading.get_ident() in self.threads or (
            torch._C._current_graph_task_id() >= 0
            and type(threading.current_thread()).__name__ == "_DummyThread"
        )


class _TorchHooks(Watchers):
    """The patches on PyTorch for one diagnosis."""

    pass_stack = TorchPasses
    _passes: TorchPasses

    def __init__(self, diagnoser: Diagnoser) -> None:
        self._reader = reader = TorchReader()
        super().__init__(
            diagnoser, reader, _TorchIsolation(torch._C._dynamo.eval_frame.set_eval_frame)
        )
        self._gradients = TorchGradients(self.attachment, reader, self._passes)
        self._mode = FunctionMode(self.attachment, reader, self._forward, self._gradients.hooking)
        self._regions = regions.CompiledRegions(self.attachment, reader, self._forward, self._mode)
        self._graphs = CompiledGraphs(self.attachment, reader, self._forward, self._regions)
        self._recomputations = Recomputations(self.attachment, reader)
        self._gradients.recomputation_behind = self._recomputations.behind
        self._gradients.remark = diagnoser.remark
        self._gradients.compiled_failures = self._graphs.failures
        self._pacer = Pacer(
            self.attachment, self._forward, self._passes, TorchTaping(reader, self._mode)
        )

    def attach(self) -> None:
        attachment, functions = self.attachment, "torch.autograd.function"
        attachment.defer(
            lambda: weak_references.outlast(self._reader, self._reader.has_distributed)
        )
        attachment.defer(self._gradients.close)
        attachment.defer(partial(self._mode.switch, False))
        attachment.defer(self._regions.close)
        attachment.watch(ENGINE, CAPABILITY, self._gradients.backward, self._is_paused)
        attachment.replace(ENGINE, CAPABILITY, partial(self._paced, _is_plain))
        attachment.watch(f"{functions}:BackwardCFunction.apply", _CUSTOM, self._custom_backward)
        attachment.watch(f"{functions}:BackwardCFunction.__init__", _CUSTOM, self._applying)
        with attachment.liftable():
            attachment.replace(
                warning_lines.SHOW, "The lines of warnings", warning_lines.relocating
            )
            attachment.replace(weak_references.MODULE, "Swaps", weak_references.without_ours)
            attachment.replace(POP_MODE, FORWARD_CALLS, lambda _: PoppedMode)
            self._recomputations.attach()
            attachment.watch(versions.APPLY, _CUSTOM, self._custom)
            attachment.replace(
                "torch.optim:Optimizer._optimizer_step_code", _STEPS, self._wrap_step
            )
            watch = attachment.watch
            watch("torch.amp:GradScaler.scale", "Loss scales", self._scaling)
            watch("torch.nn:Parameter.__new__", "New parameters", self._new_parameter)
            watch("torch.amp:GradScaler.step", "Skipped steps", self._scaled)
            Loaders(self._forward).attach(attachment)
            for method in _PROFILER_RANGE:
                attachment.replace(method, _STEPS, self._mode.off_while_paused)
            for name in _OPTIMIZERS:
                self._watch_optimizer(name)
            self._watch_loop()
            for layer in regions.FUSED_LAYERS:
                watch(f"torch.nn:{layer}.forward", "Fused layers", self._regions.fused)
        if not versions.SHOWS_SAVED_TENSORS:
            attachment.watch(saved_copies.POP_HOOKS, "Saved tensors", saved_copies.popping_hooks)
        Threads(attachment, self._reader, self._mode).attach()
        self._once_imported(regions.DYNAMO, "Compiled regions", self._attach_to_dynamo)
        self._once_imported(_FSDP, _SHARDING, self._attach_to_fsdp)
        self._mode.switch(True)

    def _watch_optimizer(self, name: str) -> None:
        """An optimizer gathers its tensors, and gives them to a function for the arithmetic."""
        attachment, hide = self.attachment, self._mode.off_while_paused
        is_idle = self._pacer.has_seen_gradients
        attachment.replace(f"torch.optim:{name}._init_group", _STEPS, hide)
        attachment.replace(
            f"torch.optim.{name.lower()}:{name.lower()}",
            _STEPS,
            lambda arithmetic: attachment.watched(
                hide(arithmetic), _STEPS, self._updating, is_idle
            ),
        )

    def _watch_loop(self) -> None:
        watch, watchers = self.attachment.watch, loop.LoopWatchers(self._monitor, _parameters)
        watch("torch.optim:Optimizer.__init__", loop.NEW_OPTIMIZERS, watchers.making_optimizer)
        is_idle, zero_grad = self._monitor.ignores_clearing, "torch.optim:Optimizer.zero_grad"
        hide, clearing = (
            self._mode.off_while_paused,
            inspect.unwrap(torch.optim.Optimizer.zero_grad),
        )
        if _UNCOMPILED in vars(clearing):
            self.attachment.replace_in(clearing, _UNCOMPILED, hide)
        else:
            self.attachment.replace(zero_grad, loop.CLEARING, hide)
        self.attachment.replace("torch.nn:Module.zero_grad", loop.CLEARING, hide)
        watch(zero_grad, loop.CLEARING, watchers.clearing_optimizer, is_idle)
        watch("torch.nn:Module.zero_grad", loop.CLEARING, watchers.clearing, is_idle)
        watch("torch.nn:Module.train", loop.MODES, watchers.changing_mode)

    def _once_imported(self, module: str, capability: str, attach: Callable[[], None]) -> None:
        """Importing these modules takes seconds, so it is left to the code that wants them."""
        if module in sys.modules:
            attach()
            return
        waiting = ExitStack()
        self.attachment.defer(waiting.close)
        # Whichever thread imports it, and without failing that import.
        attempt = partial(Patches.attempt, self.attachment, capability, attach)
        waiting.enter_context(after_import(module, attempt))

    def _attach_to_dynamo(self) -> None:
        self.attachment.watch(regions.BOUNDARY, "Compiled regions", self._regions.crossing)
        self.attachment.watch(_DYNAMO_PATCHES, "Compiled regions", self._dynamo_patching)
        self._graphs.attach()

    def _dynamo_patching(self) -> Watching:
        """Dynamo wraps some methods of optimizers for good, and must not wrap ours."""
        with self.attachment.lifted():
            yield

    def _attach_to_fsdp(self) -> None:
        # The module is not yet an attribute of its package, so it cannot be found by name.
        watch = partial(self.attachment.watched, capability=_SHARDING, watcher=self._gathering)
        with self.attachment.liftable():
            self.attachment.replace_in(sys.modules[_FSDP].FSDPParam, "to_unsharded", watch)

    def _gathering(self, parameter: Any) -> Watching:
        self._reader.stands_for(parameter._unsharded_param, parameter.sharded_param)
        yield

    def _catch_up(self, error: Exception | None) -> None:
        # Dynamo raises for a compiled op while it traces, with none of the user's frames inside.
        if type(error).__name__ == "TorchRuntimeError" and self._graphs.refused is not None:
            self._monitor.emit(self._graphs.refused)
            error = None
        super()._catch_up(error)

    def _custom(self, function: type, /, *args: Any, **kwargs: Any) -> Watching:
        if self._mode.is_on() and not is_tracing():
            yield from super()._custom(function, *args, **kwargs)

    def _applying(self, native: Any) -> Watching:
        """The mode is off in a compiled region, and from 2.14 an alias of `apply` is not seen."""
        frame = calling_frame(skip=torch.autograd.function.__file__)
        in_region = self._regions.current and not frame.f_code.co_filename.startswith(FOLDER)
        if (in_region or (versions.APPLY_IS_NATIVE and self._mode.is_on())) and not is_tracing():
            self._reader.applied_at[native] = self._reader.call_site(frame)
        yield

    def _custom_backward(self, native: Any, *gradients: Tensor) -> Watching:
        """Checkpointing runs a piece of the forward pass in here."""
        node = self._passes.running.node if self._passes.running else None
        if node is not None and node.custom and node.stack and self._regions.current is None:
            with self._reader.in_thread([]), self._mode.switched(True):
                yield

    def _new_parameter(self, *args: object, **kwargs: object) -> Watching:
        parameter, error = yield
        if error is None and not is_tracing() and self._forward.reader.is_readable(parameter):
            self._forward.copied([args, kwargs], parameter)
        if error is None and not is_tracing():
            self._monitor.emit(ParameterMade(parameter, calling_stack()))

    def _full_pass(self, call: partial[Any], is_plain: bool) -> Watching:
        if not is_tracing():
            yield from super()._full_pass(call, is_plain)

    def _wrap_step(self, marker: Function) -> Function:
        """PyTorch calls the `marker`, a method that does nothing, after each optimizer's step."""
        watched = self.attachment.watched(marker, _STEPS, self._after_step)
        quickly = self.attachment.attempt_quickly

        @wraps(marker)
        def stepped(optimizer: Any) -> Any:
            is_repeat = self._monitor.is_paused and quickly(
                self._repeats, optimizer, sys._getframe(1)
            )
            return (marker if is_repeat else watched)(optimizer)

        return self.attachment.exempt(stepped)

    def _repeats(self, optimizer: Any, caller: FrameType) -> bool:
        return self._pacer.report_repeated_step(optimizer, _rates(optimizer), caller)

    def _updating(self, params: Any, grads: Any, *args: object, **kwargs: object) -> Watching:
        """The arithmetic of one of PyTorch's optimizers, which comes after any closure."""
        self._pacer.stepping(params, grads)
        yield from untaped(self._forward.tape)

    def _after_step(self, optimizer: Any) -> Watching:
        parameters, stack = _parameters(optimizer), calling_stack()
        epsilons = [group.get("eps") for group in optimizer.param_groups]
        gradients = [parameter.grad for parameter in parameters]
        if not self._monitor.stop:  # This may be the first that is heard of a custom optimizer.
            self._pacer.stepping(parameters, gradients)
        self._pacer.stepped(parameters, gradients, stack)
        self._stepped(parameters, gradients, epsilons, optimizer, _rates(optimizer), stack)
        self._monitor.emit(ParametersUpdated(parameters))
        yield from ()

    def _scaled(self, scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Watching:
        _, error = yield
        if error is None and scaler.is_enabled():
            found = scaler._found_inf_per_device(optimizer).values()
            self._scaler_decided(_parameters(optimizer), skipped=any(map(bool, found)))


def _is_plain(
    roots: object,
    seeds: object,
    keep_graph: bool = False,
    create_graph: bool = False,
    inputs: Sequence[object] = (),
    *rest: object,
    **others: object,
) -> bool:
    """Whether a pass with these arguments only accumulates gradients."""
    return not (create_graph or inputs)


def _rates(optimizer: Any) -> list[Tensor | float | None]:
    return [group.get("lr") for group in optimizer.param_groups for _ in group["params"]]


def _parameters(optimizer: Any) -> list[Tensor]:
    return [tensor for group in optimizer.param_groups for tensor in group["params"]]
