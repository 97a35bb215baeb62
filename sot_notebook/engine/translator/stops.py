"""Reports a break or a fallback, and decides whether it was allowed."""

from collections.abc import Sequence

from sot_notebook.engine.interpreter.bytecode import past_prologue
from sot_notebook.engine.interpreter.machine import Machine
from sot_notebook.engine.interpreter.program import Program
from sot_notebook.engine.translator import marks
from sot_notebook.engine.translator.reasons import Reason
from sot_notebook.engine.translator.reporter import Reporter, attached
from sot_notebook.engine.translator.variables import Place
from sot_notebook.trace.log import TranslationLog
from sot_notebook.trace.strict import StrictError


def upcoming_place(vm: Machine) -> Place:
    """The place of the action that is about to run."""
    top = vm.frames[-1]
    return tuple(
        (frame.program, frame.program.sources[frame.pc] if frame is top else frame.instruction)
        for frame in vm.frames
        if not frame.program.transparent
    )


def report(
    reporters: Sequence[Reporter], reason: Reason, subject: str, place: Place, banned: bool = False
) -> StrictError | None:
    """The error to raise, if this stop is `banned` or a strict recording objects to it."""
    error = None
    # With no log attached, a banned stop is still put into words.
    for reporter in reporters or [Reporter(TranslationLog("engine"), False)]:
        stop = reporter.stop(reason, subject, place)
        if banned or (reporter.strict and not stop.expected):
            error = StrictError(stop)
    return error


def runs_natively(program: Program, full_graph: bool) -> bool:
    """Whether a function or statement cannot be translated at all. If so, that is reported."""
    refusal = program.refusal
    if refusal is not None and refusal.what == "import *":
        reason, subject = Reason.SET_UP, "an import"
    elif refusal is not None:
        reason, subject = Reason.of(refusal.kind), refusal.what
    elif program.is_generator:
        reason, subject = Reason.GENERATOR, program.code.co_name
    else:
        return False
    if attached.reporters or full_graph:
        place = ((program, refusal.instruction if refusal else program.sources[0]),)
        if error := report(attached.reporters, reason, subject, place, full_graph):
            raise error
    return True


def is_banned(vm: Machine, full_graph: bool, is_fallback: bool) -> bool:
    """Whether the program has asked for a break, or a fallback, to be an error here."""
    ban = marks.NO_FALLBACK if is_fallback else marks.NO_BREAK
    return full_graph or any(marks.is_marked(frame.program.code, ban) for frame in vm.frames)


def report_native(program: Program, reason: Reason, place: Place) -> None:
    """Say that a whole call runs natively, for a reason that was settled before it."""
    reporters = attached.reporters
    if reporters and (error := report(reporters, reason, program.code.co_name, place)):
        raise error


def judge(
    vm: Machine, reporters: Sequence[Reporter], full_graph: bool, reason: Reason, subject: str
) -> StrictError | None:
    banned = is_banned(vm, full_graph, reason.value.fallback)
    if not reporters and not banned:
        return None
    place = upcoming_place(vm)
    innermost = ((program, past_prologue(instruction)) for program, instruction in place[-1:])
    return report(reporters, reason, subject, (*place[:-1], *innermost), banned)
