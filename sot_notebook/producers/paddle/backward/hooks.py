"""Attaches the diagnosis to Paddle: lists every patch, and takes them off at the end."""

from contextlib import AbstractContextManager, suppress
from functools import partial, wraps
from threading import get_ident
from typing import Any

import paddle

from sot_notebook.diagnosis.diagnoser import Diagnoser
from sot_notebook.diagnosis.events import CutKind, ParametersUpdated, Tensor
from sot_notebook.producers.autograd import loop
from sot_notebook.producers.autograd.arguments import FunctionTraits, OpCall, tensors_in, traits_of
from sot_notebook.producers.autograd.attachment import Isolation
from sot_notebook.producers.autograd.forward import FORWARD_CALLS
from sot_notebook.producers.autograd.pacing import Pacer
from sot_notebook.producers.autograd.passes import CAPABILITY
from sot_notebook.producers.autograd.tape import untaped
from sot_notebook.producers.autograd.watchers import Watchers
from sot_notebook.producers.paddle import frame_hook
from sot_notebook.producers.paddle.backward import error_text, program_lines
from sot_notebook.producers.paddle.backward.bindings import bindings
from sot_notebook.producers.paddle.backward.compiled_programs import CompiledPrograms
from sot_notebook.producers.paddle.backward.element_sources import (
    MOVES,
    ElementSources,
    Unrepeatable,
)
from sot_notebook.producers.paddle.backward.gradients import PaddleGradients
from sot_notebook.producers.paddle.backward.loaders import Loaders
from sot_notebook.producers.paddle.backward.reader import OPS, PaddleReader
from sot_notebook.producers.paddle.backward.taped_calls import TapedCalls
from sot_notebook.producers.paddle.backward.taping import PaddleTaping
from sot_notebook.producers.paddle.versions import tensor_constructor
from sot_notebook.producers.post_mortem import diagnose, remembered
from sot_notebook.support.frames import calling_frame, calling_stack
from sot_notebook.support.patches import Function, Watching
from sot_notebook.support.weak import WeakIdentityMap
from sot_notebook.trace.backward import Diagnosis

_CORE = "paddle.base.core"
_CUTS = "Cuts"
_NUMBERS = int, float
_ONLY_SHOWN = frozenset({"__repr__", "__str__", "__format__", "__bool__", "_int_", "_index_"})


def post_mortem(error: BaseException | None, diagnoser: Diagnoser) -> Diagnosis | None:
    if not isinstance(error, Exception):
        return None
    reader = PaddleReader()
    failed = remembered(error, reader) or error_text.failed_pass(error)
    return diagnose(diagnoser, reader, failed, error) if failed else None


def observing(diagnoser: Diagnoser) -> AbstractContextManager[None]:
    return _PaddleHooks(diagnoser).attached()


class _PaddleIsolation(Isolation):
    """Leaves out what runs while SOT builds a static graph."""

    def is_observed_thread(self) -> bool:
        return get_ident() in self.threads and paddle.in_dynamic_mode()


class _PaddleHooks(Watchers):
    """The patches on Paddle for one diagnosis."""

    def __init__(self, diagnoser: Diagnoser) -> None:
        self._reader = reader = PaddleReader()
        super().__init__(diagnoser, reader, _PaddleIsolation(paddle.base.core.set_eval_frame))
        self._gradients = PaddleGradients(
            self.attachment, reader, self._forward, self._passes, diagnoser.remark
        )
        self._programs = CompiledPrograms(self.attachment, reader, self._forward)
        self._taped = TapedCalls(self.attachment, self._forward)
        self._pacer = Pacer(self.attachment, self._forward, self._passes, PaddleTaping(reader))
        self._assigned: WeakIdentityMap[Tensor] = WeakIdentityMap()
        """By parameter, a non-finite `grad` that was set. Paddle returns it as a new object."""

    def attach(self) -> None:
        attachment = self.attachment
        attachment.defer(self._reader.close)
        attachment.watch(frame_hook.CALLBACK, FORWARD_CALLS, self._translating)
        if not frame_hook.pass_over_own_frames(attachment, FORWARD_CALLS):
            return  # SOT would translate the watchers.
        with attachment.liftable():
            self._watch_ops()
            self._watch_cuts()
            self._watch_training()
            self._watch_loop()
        self._programs.attach()

    def _catch_up(self, error: Exception | None) -> None:
        if error is not None and (event := self._programs.failed_call(error)):
            self._monitor.emit(event)
            error = None
        super()._catch_up(error)

    def _watch_ops(self) -> None:
        watch, replace_in = self.attachment.watch, self.attachment.replace_in
        for owner, name, op in bindings():
            replace_in(owner, name, partial(self._wrap_op, op))
        watch("paddle.autograd:PyLayer.apply", "PyLayers", self._custom)
        watch("paddle.tensor.creation:_to_tensor_non_static", FORWARD_CALLS, self._constructing)
        self.attachment.replace("paddle:Tensor.__init__", FORWARD_CALLS, self._wrap_constructor)
        watch("paddle._C_ops:assign_value_", FORWARD_CALLS, self._filling)

    def _watch_cuts(self) -> None:
        watch, replace = self.attachment.watch, self.attachment.replace
        replace(f"{_CORE}:_set_has_grad", _CUTS, self._wrap_switch)
        watch("paddle:Tensor.numpy", _CUTS, partial(self._exporting, "numpy"))
        watch("paddle:Tensor._getitem_from_offset", _CUTS, partial(self._exporting, "item"))
        replace("paddle:Tensor.detach", _CUTS, partial(self._wrap_cut, self._detaching))
        detaching = partial(self._stopping, "detach")
        replace("paddle:Tensor.detach_", _CUTS, partial(self._wrap_cut, detaching, is_flag=True))
        watch("paddle:Tensor.set_value", _CUTS, self._overwriting)
        watch("paddle:Tensor.copy_", _CUTS, self._overwriting)
        replace("paddle:Tensor.stop_gradient", _CUTS, self._wrap_flag)
        watch("paddle:Tensor._set_impl", _CUTS, self._overwriting)
        replace("paddle:Tensor.data", _CUTS, self._wrap_data)
        replace("paddle:Tensor.grad", _CUTS, self._wrap_grad)

    def _watch_training(self) -> None:
        watch, gradients = self.attachment.watch, self._gradients
        watch(f"{_CORE}:eager.run_backward", CAPABILITY, self._backward, self._is_paused)
        watch(f"{_CORE}:eager.run_partial_grad", CAPABILITY, gradients.grad)
        watch(
            "paddle.autograd.py_layer:PyLayerBackward.backward",
            "PyLayers",
            gradients.custom_backward,
        )
        self.attachment.replace(
            "paddle:Tensor._register_grad_hook", "Hooks", gradients.wrap_registration
        )
        replace = self.attachment.replace
        replace(f"{_CORE}:eager.run_backward", CAPABILITY, partial(self._paced, lambda *_: True))
        replace(
            f"{_CORE}:eager.run_partial_grad", CAPABILITY, partial(self._paced, lambda *_: False)
        )
        Loaders(self._forward).attach(self.attachment)
        watch("paddle.optimizer:Optimizer._apply_optimize", "Optimizer steps", self._stepping)
        watch("paddle.amp:AmpScaler.scale", "Loss scales", self._scaling)
        watch("paddle.amp:GradScaler.step", "Skipped steps", self._scaled)
        watch("paddle.amp:AmpScaler.minimize", "Skipped steps", self._scaled)

    def _watch_loop(self) -> None:
        watch, watchers = self.attachment.watch, loop.LoopWatchers(self._monitor, _parameters)
        parameter = "paddle.base.framework:EagerParamBase"
        watch(f"{parameter}.__init__", "New parameters", watchers.making_parameter)
        watch("paddle.optimizer:Optimizer.__init__", loop.NEW_OPTIMIZERS, watchers.making_optimizer)
        watch("paddle.optimizer:AdamW.__init__", loop.NEW_OPTIMIZERS, watchers.making_optimizer)
        # Not an optimizer's `clear_grad`: each optimizer keeps a bound copy of that for good.
        watch(
            "paddle:Tensor.clear_gradient",
            loop.CLEARING,
            watchers.clearing,
            self._monitor.ignores_clearing,
        )
        watch("paddle.nn:Layer.train", loop.MODES, watchers.changing_mode)
        watch("paddle.nn:Layer.eval", loop.MODES, watchers.changing_mode)

    def _wrap_op(self, name: str, function: Function) -> Any:
        traits = traits_of(name, OPS)
        watcher = partial(self._op, traits, function)
        watched = self.attachment.watched(function, FORWARD_CALLS, watcher, self._is_paused)
        return self._taped.op(traits, function, watched)

    def _wrap_cut(self, watcher: Function, function: Function, is_flag: bool = False) -> Any:
        return self._taped.cut(self.attachment.watched(function, _CUTS, watcher), is_flag)

    def _wrap_switch(self, switch: Function) -> Function:
        @wraps(switch)
        def switching(enabled: bool) -> None:
            self.attachment.attempt_quickly(self._forward.switching, enabled)
            switch(enabled)

        return switching

    def _wrap_flag(self, attribute: Any) -> property:
        stopping = partial(self._stopping, "stop_gradient")
        return property(attribute.__get__, self._wrap_cut(stopping, attribute.__set__, True))

    def _wrap_grad(self, attribute: Any) -> property:
        setter = self.attachment.watched(attribute.__set__, _CUTS, self._assigning)
        return property(self._taped.gradient(attribute.__get__), setter)

    def _wrap_constructor(self, original: Function) -> Any:
        return self.attachment.watched(tensor_constructor(original), FORWARD_CALLS, self._filling)

    def _wrap_data(self, attribute: Any) -> property:
        watched = self.attachment.watched
        getter = self._wrap_cut(self._detaching, attribute.__get__)
        return property(getter, watched(attribute.__set__, _CUTS, self._overwriting))

    def _translating(self, frame: Any, **options: object) -> Watching:
        with self.attachment.lifted():
            answer, error = yield
        if error is None and answer.code is not None:
            program_lines.note_translation(answer.code, frame)

    def _op(
        self, traits: FunctionTraits, function: Function, /, *args: Any, **kwargs: Any
    ) -> Watching:
        if not self._monitor.follows_ops:
            return
        result, error = yield
        call, (name, roles) = OpCall(traits, function, args, kwargs), traits.op
        nodes = self._forward.op(call, result) if error is None else []
        moves = (name in MOVES or "view" in roles) and call.written is None
        if nodes and moves and self._monitor.explains_faults:
            with suppress(Unrepeatable):
                sources = ElementSources(call, result, self._reader.port)
                for made in filter(None, map(self._reader.entries.of, nodes)):
                    made.sources = sources

    def _backward(self, roots: Any, seeds: Any, retain: bool, *rest: object) -> Watching:
        yield from self._gradients.backward(roots, seeds, retain)
        self._programs.pass_finished(retain)

    def _constructing(self, data: object, *args: object, **kwargs: object) -> Watching:
        with self._forward.hidden():
            result, error = yield
        if error is None:
            self._forward.created(result, data)

    def _filling(self, tensor: Tensor, /, *args: object, **kwargs: object) -> Watching:
        with self._forward.hidden():
            _, error = yield
        if error is None:
            self._forward.created(tensor)

    def _exporting(self, how: CutKind, tensor: Tensor, *args: object, **kwargs: object) -> Watching:
        yield
        through = {code.co_name for code, _ in calling_stack() if OPS.owns(code.co_filename)}
        # On 3.0 `set_value` goes through NumPy. It is reported as the copy that it is.
        if through.isdisjoint(_ONLY_SHOWN) and "set_value" not in through:
            self._forward.cut(tensor, "item" if through & {"_float_", "tolist"} else how)

    def _detaching(self, tensor: Tensor) -> Watching:
        result, error = yield
        if error is None:
            self._forward.cut(tensor, "detach", result)

    def _stopping(self, how: CutKind, tensor: Tensor, stop: bool = True) -> Watching:
        # To stop a parameter's gradient is to freeze it.
        if stop is True and not tensor.is_leaf:
            self._forward.cut(tensor, how, tensor)
        elif stop is True:
            self._forward.freezing(tensor)
        yield

    def _overwriting(self, target: Tensor, *args: object, **kwargs: object) -> Watching:
        self._forward.overwriting(target)
        _, error = yield from untaped(self._forward.recording_tape)
        if error is None:
            self._forward.overwritten(target, [args, kwargs])

    def _assigning(self, parameter: Tensor, gradient: Tensor | None) -> Watching:
        yield
        self._assigned.discard(parameter)
        if isinstance(gradient, paddle.Tensor):
            self._forward.gradient_assigned(parameter.grad)
            if not self._monitor.is_paused and self._forward.is_nonfinite(gradient):
                self._assigned[parameter] = gradient

    def _stepping(self, optimizer: Any, *args: object, **kwargs: object) -> Watching:
        parameters, assigned = _parameters(optimizer), self._assigned
        rates, caller = _rates(optimizer, parameters), calling_frame()
        if self._monitor.is_paused and self._pacer.report_repeated_step(optimizer, rates, caller):
            yield from untaped(self._forward.recording_tape)
            return
        gradients = [assigned.get(p) if assigned and p in assigned else p.grad for p in parameters]
        assigned.clear()
        self._pacer.stepping(parameters, gradients)
        epsilons, stack = [vars(optimizer).get("_epsilon")], calling_stack()
        self._stepped(parameters, gradients, epsilons, optimizer, rates, stack)
        _, error = yield from untaped(self._forward.recording_tape)
        if error is None:
            self._pacer.stepped(parameters, gradients, stack)
            self._monitor.emit(ParametersUpdated(parameters))

    def _scaled(self, scaler: Any, optimizer: Any, *args: object, **kwargs: object) -> Watching:
        _, error = yield
        if error is None and scaler._enable:
            self._scaler_decided(_parameters(optimizer), bool(scaler._cache_found_inf))


def _parameters(optimizer: Any) -> list[Tensor]:
    held = optimizer._parameter_list
    is_grouped = not held or isinstance(held[0], dict)
    return list(tensors_in(held, paddle.Tensor) if is_grouped else held)


def _rates(optimizer: Any, parameters: list[Tensor]) -> list[float | None]:
    """A parameter's own rate, which is also where its group's is kept, is a multiple."""
    rate = optimizer._learning_rate
    rate = rate.last_lr if isinstance(rate, paddle.optimizer.lr.LRScheduler) else rate
    if not isinstance(rate, _NUMBERS):
        return [None] * len(parameters)
    own = [(getattr(it, "optimize_attr", None) or {}).get("learning_rate", 1) for it in parameters]
    return [rate * factor if isinstance(factor, _NUMBERS) else None for factor in own]
