"""Works out from a framework's exception stack where each exception is raised, and ends."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from sot_notebook.trace.translation import Event, ExceptionEntry

if TYPE_CHECKING:
    from sot_notebook.producers.compiler.capture import DraftStep


class CaughtInBuiltin(NamedTuple):
    text: str
    origin: DraftStep
    call: DraftStep
    """The call of the builtin, such as `hasattr`."""


class ExceptionTracker:
    """Marks the steps that raise an exception, in one pass of a compiler over a frame.

    A framework leaves its current exception set after a builtin has caught it, and clears it in
    clean-up code. So an exception is in flight only where control has just reached a handler.
    """

    def __init__(self) -> None:
        self.caught_in_builtins: list[CaughtInBuiltin] = []
        self._previous: DraftStep | None = None
        self._current: ExceptionEntry | None = None
        """The framework's current exception at the previous step."""
        self._escaping: str | None = None
        """An exception that has left a frame, and has reached no handler yet."""
        self._raises: dict[str, list[DraftStep]] = {}

    def step_failed(self, step: DraftStep) -> None:
        """Record an exception that left the step's frame.

        No handler in the step's own frame took its error, so perhaps no step will show it.
        """
        operands = 0
        if step.opname == "RAISE_VARARGS":
            operands = int(step.call.listing.instructions[step.offset].argument)
        if operands and step.stack:
            self._escaping = step.stack[-operands].text
        elif step.opname in ("RAISE_VARARGS", "RERAISE") and step.exceptions:
            self._escaping = step.exceptions[-1].text
        else:
            return
        self._note_raise(step, self._escaping)

    def begin_step(self, step: DraftStep) -> None:
        """Correct the new step's exceptions, and mark the step before it if that raised."""
        previous, before = self._previous, step.call.latest
        escaping, self._escaping, self._previous = self._escaping, None, step
        if step.exceptions is None or previous is None or before is None:
            step.exceptions = step.exceptions and _handled(step.exceptions)
            return
        handled = _handled(step.exceptions)
        current = step.exceptions[-1] if len(handled) < len(step.exceptions) else None
        is_new, self._current = current is not None and current != self._current, current
        if before.handlers and before.handlers[-1].target == step.offset:
            step.cleanup = before.handlers[-1].cleanup
            if step.exceptions and escaping is None:
                self._note_raise(previous, step.exceptions[-1].text)
        elif before.cleanup and before.opname != "RERAISE":
            # On Python 3.10 the exception that a clean-up runs for is among the handled ones.
            passing = (it for it in (before.exceptions or ())[-1:] if it not in handled[-1:])
            step.cleanup, step.exceptions = True, (*handled, *passing)
        else:
            step.exceptions = handled
            if text := escaping or (current.text if current and is_new else None):
                self._fold(text, previous, before)

    def _note_raise(self, step: DraftStep, text: str) -> None:
        if step.opname != "RERAISE":
            self._raises[text] = []
        self._raises.setdefault(text, []).append(step)
        step.events.append(Event("raise", text))

    def _fold(self, text: str, previous: DraftStep, call: DraftStep) -> None:
        raises = self._raises.pop(text, [])
        if previous not in raises:
            raises = []  # Those were of an earlier exception with the same text.
        for step in raises:
            step.events.remove(Event("raise", text))
        self.caught_in_builtins.append(CaughtInBuiltin(text, (*raises, previous)[0], call))


def _handled(entries: tuple[ExceptionEntry, ...]) -> tuple[ExceptionEntry, ...]:
    return tuple(entry for entry in entries if entry.state == "handled")
