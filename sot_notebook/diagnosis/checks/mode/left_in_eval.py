"""Finds a model that is put in eval mode for validation, and trained on in that mode."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.check import Verdict, line_of
from sot_notebook.diagnosis.events import Tensor
from sot_notebook.diagnosis.ops import OpKind
from sot_notebook.diagnosis.training.check import TrainingCheck
from sot_notebook.support.frames import RawStack, Site
from sot_notebook.support.weak import OwnReference, WeakIdentityMap
from sot_notebook.support.words import counted, listed

_EFFECTS = {"dropout": "dropout is off", "batch norm": "batch norm does not update its statistics"}
_MOST_CALLS = 64


@dataclass(slots=True)
class _EvalCall:
    """A call of `eval()` that no `train()` has undone."""

    model: Callable[[], object]
    stack: RawStack
    passes_before: int
    was_trained: bool
    """Whether a pass had reached the model in training mode."""
    checked_steps: int = 0
    lapse: "_Lapse | None" = None


@dataclass(slots=True)
class _Lapse:
    """The steps that were taken in eval mode after the calls from one line."""

    name: str
    stack: RawStack
    callees: set[str]
    kinds: list[str]
    first_pass: int
    steps: int = 0


class LeftInEvalMode(TrainingCheck):
    """A part of a model, or a model that is never validated, is in eval mode on purpose."""

    kind = "mode"

    def start(self) -> None:
        self._calls: dict[int, _EvalCall] = {}
        self._lapses: dict[object, _Lapse] = {}
        """The steps taken in eval mode, by the line of the `eval()` that began them."""
        self._eval_since: WeakIdentityMap[int] = WeakIdentityMap()
        self._eval_lines: dict[int, Site | None] = {}
        """By model, the line of its latest `eval()`, if no pass has run since."""
        self._validated: set[tuple[Site | None, str]] = set()
        """Such lines, each with the class of a model that then ran and was not trained."""
        self._first_op: tuple[events.GraphNode, str] | None = None
        """The first node since the latest `eval()`. If no pass gets to it, that was validation."""
        self._awaits_op = False
        self._with_dropout: set[str] = set()

    def mode_changed(self, event: events.ModeChanged) -> None:
        layer, passes = event.layer, self.history.passes
        if event.is_training:
            self._calls.pop(id(layer), None)
            self._eval_since.discard(layer)
            return
        if len(self._eval_lines) >= _MOST_CALLS:
            self._eval_lines.clear()
        self._eval_lines[id(layer)] = self.reader.ops.caller(event.stack)
        self._awaits_op = True
        if (earlier := self._calls.get(id(layer))) and earlier.model() is layer:
            if not earlier.checked_steps:
                earlier.stack = event.stack
            return
        if len(self._calls) >= _MOST_CALLS:
            del self._calls[next(iter(self._calls))]
        members = filter(None, map(self.history.get, self.reader.tensors_of(layer)))
        was_trained = layer not in self._eval_since and any(it.passes for it in members)
        self._eval_since[layer] = passes
        self._calls[id(layer)] = _EvalCall(OwnReference(layer), event.stack, passes, was_trained)

    def op_ran(self, event: events.OpRan) -> None:
        if not event.layer:
            return
        if event.no_grad_at is not None:
            self._note_validation(_root(event.layer))
        elif "dropout" in event.op.name:
            self._with_dropout.add(_root(event.layer))
        if self._awaits_op and event.nodes:
            self._first_op, self._awaits_op = (event.nodes[0], _root(event.layer)), False

    def needs_op(self, op: OpKind, inputs: Sequence[Tensor], output: Tensor) -> bool:
        return self._awaits_op or op.name == "dropout"

    def pass_measured(self, event: events.PassMeasured) -> None:
        if self._first_op is not None:
            node, model = self._first_op
            if event.backward is None or node not in event.backward.gradients:
                self._note_validation(model)
        self._first_op, self._awaits_op = None, False
        self._eval_lines.clear()

    def _note_validation(self, model: str) -> None:
        self._validated.update((line, model) for line in self._eval_lines.values())

    def tolerated_delay(self) -> float:
        return 0 if self._calls else math.inf

    def optimizer_stepped(self, event: events.OptimizerStepped) -> None:
        if not self._calls or self.history.stepping is None:
            return
        for key, call in list(self._calls.items()):
            model = call.model()
            if model is None or self.reader.is_training(model):
                del self._calls[key]
            elif call.lapse is not None:
                call.lapse.steps += 1
            elif self.history.passes > call.passes_before:
                call.checked_steps += 1
                if lapse := self._lapse(model, call):
                    line = line_of(call.stack)
                    if line not in self._lapses and len(self._lapses) < _MOST_CALLS:
                        self._lapses[line], self.history.marked_pass = lapse, lapse.first_pass
                    call.lapse = self._lapses.get(line, lapse)
                    call.lapse.steps += 1
                elif call.checked_steps > 2:  # With two optimizers, the other may be its own.
                    del self._calls[key]

    def verdicts(self) -> Iterator[Verdict]:
        for lapse in self._lapses.values():
            line = self.reader.ops.caller(lapse.stack)
            was_validated = any((line, it) in self._validated for it in lapse.callees)
            if lapse.steps > 1 and was_validated:
                effects = listed([_EFFECTS[kind] for kind in lapse.kinds])
                yield self.warning(
                    f"This call puts {lapse.name} in eval mode for validation, and training goes "
                    f"on in that mode from step {lapse.first_pass:,}, for "
                    f"{counted(lapse.steps, 'step')}: {effects}.",
                    lapse.stack,
                    "Call train() after validation, or at the start of each epoch.",
                    pass_number=lapse.first_pass,
                )

    def _lapse(self, model: object, call: _EvalCall) -> _Lapse | None:
        reader, optimizer = self.reader, self.history.stepping
        members = filter(None, map(self.history.get, reader.tensors_of(model)))
        learning = (it for it in members if it.last_pass > call.passes_before)
        if optimizer is None or not any(it.optimizer is optimizer for it in learning):
            return None
        # Before any training, only an `eval()` that outlives its function can be an oversight.
        caller = reader.ops.caller(call.stack)
        is_in_helper = caller is not None and all(
            caller[0] is not code for code, _ in optimizer.stack
        )
        if not call.was_trained and not (is_in_helper and _is_a_function(caller)):
            return None
        layers, name = [*reader.layers_in(model)], type(model).__name__
        called = set(map(id, reader.models()))
        callees = {type(layer).__name__ for layer in layers if id(layer) in called}
        sensitive = [layer for layer in layers if reader.depends_on_mode(layer)]
        kinds = {*map(reader.depends_on_mode, sensitive)}
        kinds |= {"dropout"} if callees & self._with_dropout else set()
        if not kinds or any(map(reader.is_training, sensitive)):
            return None
        return _Lapse(name, call.stack, callees, sorted(kinds, reverse=True), self.history.passes)


def _is_a_function(site: Site | None) -> bool:
    return site is not None and site[0].co_name != "<module>"


def _root(path: str) -> str:
    """The class of the outermost layer in a path such as `Net.blocks[1]`."""
    return path.partition(".")[0].partition("[")[0].partition(" ")[0]
