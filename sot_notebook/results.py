"""What the user holds after a run: its fields, its text, its views and its files."""

import os
import sys
from dataclasses import fields
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeAlias, TypeVar

from sot_notebook import widgets
from sot_notebook.support.faults import Interruption
from sot_notebook.trace import files
from sot_notebook.trace.backward import Diagnosis
from sot_notebook.trace.comparison import ComparisonRecord
from sot_notebook.trace.fingerprint import FingerprintRecord
from sot_notebook.trace.numerics import Numerics
from sot_notebook.trace.script import Script
from sot_notebook.trace.translation import Translation
from sot_notebook.widgets.html import to_html
from sot_notebook.widgets.text import render
from sot_notebook.widgets.text.comparison import entry_line
from sot_notebook.widgets.text.layout import place, printable

if TYPE_CHECKING:
    from sot_notebook.widgets import RunWidget

_Path: TypeAlias = str | os.PathLike[str]
_Run = TypeVar("_Run", Translation, Diagnosis, Numerics, FingerprintRecord, ComparisonRecord)


def saw_any(run: Translation | Diagnosis) -> bool:
    """Whether anything was translated, or any backward pass ran."""
    if isinstance(run, Diagnosis):
        return bool(run.pass_count or run.findings or run.warnings)
    return bool(run.steps or run.graphs or run.breaks or run.fallbacks or run.cache_hits)


class _Result(Generic[_Run]):
    """A handle on a run's record. A `with` block gives it out first and fills it at the end."""

    _record: ClassVar[type[Any]]
    _offered: ClassVar[tuple[str, ...]] = ()
    """The record's fields that are public, if not all are."""

    def __init__(self, run: _Run | None = None) -> None:
        self._finished: _Run | None = run

    def save(self, path: _Path, *, values: bool = True) -> None:
        """Write a JSON file for `load`. With `values=False`, the program's values are left out."""
        files.save(self._run, path, values)

    def to_html(self, path: _Path, *, values: bool = True) -> None:
        """Write the views as one page that needs no kernel and no network."""
        to_html(self._run, path, values)

    def widget(self, **traits: Any) -> "RunWidget":
        """The views as an ipywidget, whose `view`, `step`, `graph` and `node` Python can set."""
        return widgets.RunWidget(self._run, **traits)

    def _fill(self, run: _Run) -> None:
        self._finished = run

    @property
    def _run(self) -> _Run:
        if self._finished is None:
            raise RuntimeError(f"This {type(self).__name__} is not ready until its block has ended")
        return self._finished

    @classmethod
    def _fields(cls) -> list[str]:
        return [*cls._offered] or [field.name for field in fields(cls._record)]

    def __getattr__(self, name: str) -> Any:
        if name not in self._fields():
            raise AttributeError(
                f"A {type(self).__name__} has no {name!r}. It has {', '.join(self._fields())}."
            )
        return getattr(self._run, name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._fields()]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Result) and self._finished == other._finished

    def __repr__(self) -> str:
        if self._finished is None:
            return f"<{type(self).__name__}, ready when its block ends>"
        return render(self._finished)

    def _ipython_display_(self) -> None:
        if self._finished is None:
            print(self)
        else:
            widgets.show(self._finished)


class Trace(_Result[Translation]):
    """What was translated: `steps`, `graphs`, `breaks`, `fallbacks`, `recompiles`, `cache_hits`."""

    _record = Translation


class Report(_Result[Diagnosis]):
    """What was seen of the backward passes: `findings`, `warnings`, `timeline`, `passes`."""

    _record = Diagnosis
    _offered = tuple(field.name for field in fields(Diagnosis) if field.name != "replicas")


class BadStep(Interruption):
    """A training step had a NaN or an infinity, and was stopped before it changed the weights.

    `report` has the finding. `inputs` holds the tensors that entered the step, parameters aside.
    """

    def __init__(self, report: Report, inputs: tuple[Any, ...], damage: str = "") -> None:
        found = [it for it in report.findings if it.kind == "nonfinite"][:1]
        self._outcome = (
            "The step was not applied, and its gradients were discarded. "
            f"This error's .report has the finding, and its .inputs the batch. {damage}".rstrip()
        )
        causes = [f"{place(it.origin)}\n{it.message}\n" for it in found]
        super().__init__("".join([*causes, self._outcome]))
        self.report, self.inputs = report, inputs

    def _leave_verdict_to_report(self) -> None:
        """Shorten the message, since the report is shown beside it."""
        super().__init__(self._outcome)

    def __reduce__(self) -> tuple[type["BadStep"], tuple[Report, tuple[Any, ...]]]:
        return BadStep, (self.report, ())


class Measurements(_Result[Numerics]):
    """What `amp.debugging` measured: `operators`, `hits` and `comparison`."""

    _record = Numerics


class Fingerprint(_Result[FingerprintRecord]):
    """A run in summaries, or one of Paddle's logs, for `compare`. It holds no tensor."""

    _record = FingerprintRecord
    _offered = "step_count", "notes", "error"

    @property
    def numerics(self) -> Measurements:
        """The ops of the steps in full by dtype, and their tensors that have a NaN or an Inf."""
        run = self._run
        return Measurements(run.numerics or Numerics(run.producer, run.environment, run.title))

    def search(self, text: str) -> list[str]:
        """A line for each tensor with every word of `text` in its op, name, layer or source."""
        lines, words = map(entry_line, self._run.entries), text.casefold().split()
        return [printable(it) for it in lines if all(word in it.casefold() for word in words)]


class Comparison(_Result[ComparisonRecord]):
    """Where two runs part: `first`, which is None if they do not, and the `verdict`."""

    _record = ComparisonRecord
    _offered = "first", "verdict", "message", "notes"
    _shown_in: object = None
    """The cell in which `compare` showed it. As that cell's value it is not shown again."""

    def _show(self) -> None:
        if "IPython" in sys.modules:
            self._shown_in = _running_cell()
            widgets.show(self._run)
        else:
            print(self)

    def _ipython_display_(self) -> None:
        was_shown, self._shown_in = self._shown_in, None
        if was_shown is None or was_shown != _running_cell():
            super()._ipython_display_()


def _running_cell() -> int | None:
    shell = sys.modules["IPython"].get_ipython()
    return shell and len(shell.history_manager.input_hist_raw)


class ScriptRun:
    """One process of a script: its `trace` and its `report`, whose fields it also has."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self.trace = Trace(script.translation)
        self.report = Report(script.diagnosis)
        self.rank = script.rank

    def save(self, path: _Path, *, values: bool = True) -> None:
        """Write a JSON file for `load`. With `values=False`, the program's values are left out."""
        files.save(self._script, path, values)

    def to_html(self, path: _Path, *, values: bool = True) -> None:
        """Write the views as one page that needs no kernel and no network."""
        to_html([part._run for part in self._parts()], path, values)

    def _parts(self) -> list[Trace | Report]:
        """The halves that saw something, findings first. An eager script has no translation."""
        parts: list[Trace | Report] = [self.trace, self.report]
        if self.report.findings or self.report.warnings:
            parts.reverse()
        seen = [part for part in parts if saw_any(part._run)]
        return seen or [self.report if self.report.error else self.trace]

    def __getattr__(self, name: str) -> Any:
        if name in Trace._fields():
            return getattr(self.trace, name)
        if name in Report._fields():
            return getattr(self.report, name)
        raise AttributeError(f"A ScriptRun has no {name!r}, nor has its trace or its report.")

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self._parts()))

    def _ipython_display_(self) -> None:
        for part in self._parts():
            part._ipython_display_()
