"""Attaches a translation log and a diagnoser to one producer for the length of a block."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from types import CodeType
from typing import TYPE_CHECKING, Any, TypeVar

from sot_notebook.observing.choice import Choice
from sot_notebook.observing.fingerprinting import Fingerprinting
from sot_notebook.observing.interrupts import interrupt_held
from sot_notebook.observing.progress import Progress
from sot_notebook.observing.sources import forget_edited_files, stale_source_notes
from sot_notebook.producers.table import PRODUCERS, Producer
from sot_notebook.results import BadStep, Report, Trace, saw_any
from sot_notebook.support.errors import describe_error
from sot_notebook.support.faults import FaultGuard
from sot_notebook.support.imports import after_import
from sot_notebook.trace.backward import DEFAULT_DETAILED_PASSES, WARNING_KINDS, Diagnosis
from sot_notebook.trace.log import DEFAULT_MAX_STEPS, PYTHON, TranslationLog
from sot_notebook.trace.producer import ProducerName
from sot_notebook.trace.translation import Translation
from sot_notebook.widgets.live import live_display

if TYPE_CHECKING:
    from sot_notebook.diagnosis.diagnoser import Diagnoser

_Run = TypeVar("_Run", Translation, Diagnosis)

_ONE_THREAD = "This code starts threads, and what they do is not observed."
_NOTHING_TRANSLATED = (
    "Nothing was translated. Outside a %%sot cell, only calls of to_static functions are recorded."
)


@dataclass(frozen=True, slots=True)
class Translating:
    """How to record translation."""

    fresh: bool = False
    strict: bool = False
    max_steps: int = DEFAULT_MAX_STEPS
    whole_cell: bool = False
    """Whether `Observation.run_code` goes through the engine's translator."""


@dataclass(frozen=True, slots=True)
class Diagnosing:
    """How to observe backward passes."""

    detailed_passes: int = DEFAULT_DETAILED_PASSES
    stop: bool = field(default=False, kw_only=True)
    """Whether to raise `BadStep` before an optimizer can apply a NaN or an infinity."""
    ignore: tuple[str, ...] = field(default=(), kw_only=True)
    """The kinds of warning to leave out."""
    is_rank: bool = field(default=False, kw_only=True)
    """Whether this is one process of several, whose parameters will be compared."""

    def __post_init__(self) -> None:
        if unknown := [kind for kind in self.ignore if kind not in WARNING_KINDS]:
            raise ValueError(
                f"{unknown[0]!r} is not a kind of warning. They are {', '.join(WARNING_KINDS)}."
            )


class Observation:
    """Observes from `open` to `close`, which fills `trace` and `report`.

    A framework that is not imported yet is attached to when the code imports it.
    """

    def __init__(
        self,
        choice: Choice,
        title: str,
        translating: Translating | None,
        diagnosing: Diagnosing | None,
        notes: tuple[str, ...] = (),
    ) -> None:
        self.trace = Trace()
        self.report = Report()
        self.fingerprinting: Fingerprinting | None = None
        """If it is set before `open`, it is opened and closed too."""
        self._title = title
        self._choice = choice
        self._translating = translating
        self._diagnosing = diagnosing
        self._attachments = ExitStack()
        self._attached: ProducerName | None = None
        self._log = self._new_log(choice.producer, PYTHON)
        self.diagnoser: Diagnoser | None = None
        self._is_open = False
        self._notes = [*notes] + [
            f"This code also uses {other}. To observe that instead, choose it with --on {other} "
            f"or on={other!r}."
            for other in choice.others
        ]

    def open(self) -> None:
        try:
            with interrupt_held():
                self._open()
        except BaseException:
            self._is_open = False
            self._attachments.close()
            raise

    def close(self, error: BaseException | None) -> None:
        """Detach and fill the results, unless that has been done."""
        with interrupt_held():
            if not self._is_open:
                return
            self._is_open = False
            try:
                if self.diagnoser is not None:
                    self.diagnoser.code_ended(error)
            finally:
                self._detach(error)

    def so_far(self, title: str, error: BaseException | None, whole: bool = True) -> Diagnosis:
        """The diagnosis of a run that goes on. Unless `whole`, without verdicts shown before."""
        ended_with = None if error is None else describe_error(error)
        blank = Diagnosis(self._choice.producer, PYTHON, title, error=ended_with)
        return self._completed(blank, partial(self._diagnosis, whole=whole))

    def _bad_step(self, inputs: tuple[Any, ...], damage: str) -> BadStep:
        return BadStep(Report(self.so_far(self._title, None, whole=False)), inputs, damage)

    def _detach(self, error: BaseException | None) -> None:
        try:
            # Hooks are told of the error: a framework may have wrapped the user's own in it.
            if error is None:
                self._attachments.close()
            else:
                self._attachments.__exit__(type(error), error, error.__traceback__)
        finally:
            self._finish(error)

    def run_code(self, code: CodeType, global_names: dict[str, Any], local_names: Any) -> Any:
        """Like `eval`. A real framework translates for itself, so its cells run natively."""
        if self._translates_cell and self._attached == "engine":
            from sot_notebook.engine import translator

            return translator.run_code(code, global_names, local_names)
        return eval(code, global_names, local_names)

    @property
    def _translates_cell(self) -> bool:
        return self._translating is not None and self._translating.whole_cell

    def _open(self) -> None:
        forget_edited_files()
        if self.fingerprinting is not None:
            self._attachments.enter_context(self.fingerprinting)
        choice = self._choice
        if not choice.settled and self._translates_cell:
            import_module(PRODUCERS["engine"].module)
        if PRODUCERS[choice.producer].module in sys.modules:
            self._attach(choice.producer)
        for producer in [choice.producer] if choice.settled else PRODUCERS:
            if PRODUCERS[producer].module not in sys.modules:
                watch = after_import(PRODUCERS[producer].module, partial(self._imported, producer))
                self._attachments.enter_context(watch)
        self._is_open = True

    def _new_log(self, producer: ProducerName, environment: str) -> TranslationLog:
        return TranslationLog(producer, environment, (self._translating or Translating()).max_steps)

    def _attach(self, name: ProducerName) -> None:
        producer = PRODUCERS[name]
        self._attached = name
        self._log = self._new_log(name, producer.environment)
        if self._translating is not None:
            if self._translating.fresh:
                producer.forget()
            strict = self._translating.strict
            self._attachments.enter_context(producer.translating(self._log, strict))
        if self._diagnosing is not None:
            self.diagnoser = _new_diagnoser(producer, self._diagnosing)
            if show := live_display():
                self.diagnoser.after_pass = Progress(partial(self.so_far, self._title, None), show)
            if self._diagnosing.stop:
                self.diagnoser.stop_at_bad_step(self._bad_step)
            self._attachments.enter_context(producer.training(self.diagnoser))

    def _imported(self, name: ProducerName) -> None:
        if self._choice.settled and name != self._choice.producer:
            return
        self._choice = replace(self._choice, producer=name, settled=True)

        def tell(fault: str) -> None:
            self._notes.append(f"{name} was not observed: attaching raised {fault}.")

        # This runs inside the user's import statement, which must not fail on our account.
        with FaultGuard(tell):
            self._attach(name)

    def _finish(self, error: BaseException | None) -> None:
        if isinstance(error, SystemExit) and not error.code:
            error = None
        ended_with = None if error is None else describe_error(error)
        producer = self._choice.producer
        if self._attached is None and self._choice.settled:
            self._notes.append(f"{PRODUCERS[producer].module} was never imported.")
        if self._translating is not None:
            blank = Translation(producer, PYTHON, self._title, error=ended_with)
            self.trace._fill(self._completed(blank, self._translation))
        if self._diagnosing is not None:
            empty = Diagnosis(producer, PYTHON, self._title, error=ended_with)
            self.report._fill(self._completed(empty, self._diagnosis))

    def _completed(self, blank: _Run, build: Callable[[_Run], _Run]) -> _Run:
        faults: list[str] = []
        with FaultGuard(faults.append):
            run: _Run = build(blank)
            notes = [*run.notes, *self._notes, *stale_source_notes(run)]
            # A real framework's translator is watched in every thread, as is PyTorch's training.
            watched = ("torch",) if isinstance(run, Diagnosis) else ("torch", "paddle")
            if self._choice.threads and run.producer not in watched:
                notes.append(_ONE_THREAD)
            return replace(run, notes=tuple(notes))
        return replace(blank, notes=(f"This result was lost: making it raised {faults[0]}.",))

    def _translation(self, blank: Translation) -> Translation:
        run = self._log.finish(blank.title, blank.error)
        explained = run.notes or self._notes or self._translates_cell or saw_any(run)
        if run.producer == "engine" and not explained:
            return replace(run, notes=(_NOTHING_TRANSLATED,))
        return run

    def _diagnosis(self, blank: Diagnosis, whole: bool = True) -> Diagnosis:
        run = self.diagnoser.finish(blank.title, blank.error, whole) if self.diagnoser else blank
        has_gaps = self._notes or (self._choice.threads and run.producer != "torch")
        return replace(run, has_gaps=True) if has_gaps else run


def post_mortem(error: BaseException | None, on: ProducerName | None) -> Diagnosis | None:
    """What the imported frameworks can still say about the last backward failure."""
    forget_edited_files()
    # The engine comes last because it remembers its failure even after later, unrelated errors.
    for producer in [PRODUCERS[on]] if on else reversed(PRODUCERS.values()):
        if producer.module in sys.modules:
            diagnoser = _new_diagnoser(producer, Diagnosing())
            if diagnosis := producer.load_training().post_mortem(error, diagnoser):
                return diagnosis
    return None


def _new_diagnoser(producer: Producer, options: Diagnosing) -> "Diagnoser":
    # Not earlier: it loads NumPy, which reads OMP_NUM_THREADS and the like as it does.
    from sot_notebook.diagnosis.diagnoser import Diagnoser

    return Diagnoser(
        producer.name,
        producer.environment,
        options.detailed_passes,
        ignore=options.ignore,
        is_rank=options.is_rank,
    )
