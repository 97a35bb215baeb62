"""Runs one call or statement: replays segments, records new ones, and does the rest for real."""

import operator
from collections.abc import Sequence
from typing import Any

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.interpreter import handoff
from sot_notebook.engine.interpreter.bytecode import ITERATOR_SLOTS
from sot_notebook.engine.interpreter.direct import DIRECT, Direct, runs_no_python
from sot_notebook.engine.interpreter.frame import Frame
from sot_notebook.engine.interpreter.interrupts import Interrupts
from sot_notebook.engine.interpreter.machine import Machine
from sot_notebook.engine.interpreter.raising import propagate
from sot_notebook.engine.translator import stops
from sot_notebook.engine.translator.cache import TENSOR_WORK, Cache, Point, limits, point_of
from sot_notebook.engine.translator.describe import type_name
from sot_notebook.engine.translator.entry import Entry, Miss
from sot_notebook.engine.translator.reasons import Reason
from sot_notebook.engine.translator.recording import RecorderFault, record
from sot_notebook.engine.translator.reporter import attached
from sot_notebook.engine.translator.rules.iteration import LOOP_ITERATORS
from sot_notebook.engine.translator.runtime import Abandoned
from sot_notebook.trace.strict import StrictError

_GRACE_TURNS = 16
"""What an enclosing loop may still do without tensor work, once an inner one was handed off."""

runs_no_python(operator.truth, Tensor)


def run(frame: Frame, cache: Cache, full_graph: bool = False) -> Any:
    """Run a frame that has not started, and return its result or raise its exception."""
    vm = Machine(frame, DIRECT)
    del frame
    tried: dict[Entry, Abandoned] = {}
    # The usual call: one entry does it all, and an interrupt could leave nothing half done.
    for entry in cache.entries.get((vm.frames[0].program, 0), ()):
        if not entry.is_whole:
            break
        if _replay(entry, vm, tried):
            if attached.reporters:
                Driver(vm, cache, full_graph, tried).report_hit(entry, True)
            break
    if vm.frames:
        Driver(vm, cache, full_graph, tried).loop()
    if not vm.failed:
        return vm.outcome
    errors = [vm.outcome]
    del vm, tried  # The traceback holds this frame.
    propagate(errors.pop())


def _replay(entry: Entry, vm: Machine, tried: dict[Entry, Abandoned]) -> bool:
    try:
        return entry.run(vm)
    except Abandoned as abandoned:
        tried[entry] = Abandoned(abandoned.guard, abandoned.actual)
        return False


class Driver:
    """Runs one call: replays a cache entry whose guards pass, or else records a new one."""

    __slots__ = (
        "broken", "cache", "forbidden", "full_graph", "idle_turns", "leaving", "reporters", "tried",
        "vm", "watching",
    )  # fmt: skip

    def __init__(
        self, vm: Machine, cache: Cache, full_graph: bool, tried: dict[Entry, Abandoned]
    ) -> None:
        self.vm = vm
        self.cache = cache
        self.full_graph = full_graph
        self.reporters = attached.reporters
        self.idle_turns = 0
        self.broken: set[Entry] = set()
        """The entries that have ended in a break during this call."""
        self.leaving: Frame | None = None
        """A frame that is to be handed off as soon as it can be."""
        self.watching = False
        """Whether steps are being recorded: a replayed turn of a loop adds none."""
        self.forbidden: StrictError | None = None
        self.tried = tried
        """The entries at this point whose graphs were started and undone."""

    def loop(self) -> None:
        vm = self.vm
        with Interrupts(Driver.loop.__code__, Direct.call.__code__) as interrupts:
            while vm.frames:
                try:
                    self._advance(interrupts)
                    continue
                except (KeyboardInterrupt, SystemExit, StrictError) as caught:
                    error = caught.with_traceback(None)
                if not vm.frames:
                    raise error
                vm.frames[-1].pc += 1
                vm.unwind(error)
                del error
            for reporter in self.reporters:
                reporter.stepper.finish(vm.outcome if vm.failed else None)
        if self.forbidden is not None:
            vm.outcome, vm.failed = self.forbidden, True

    def _advance(self, interrupts: Interrupts) -> None:
        vm = self.vm
        frame = vm.frames[-1]
        instruction = frame.program.boundaries.get(frame.pc)
        if instruction is None:
            # Segments start between instructions, so that a branch on data needs no guard.
            vm.step()
            return
        if instruction.starts_loop:
            if interrupts.pending:
                # Only here: anywhere else it could land in a `finally` block and cut that short.
                interrupts.deliver()
            if self.idle_turns >= limits.idle_turns and not frame.handled:
                self.idle_turns = limits.idle_turns - _GRACE_TURNS
                self._leave(Reason.HOT_LOOP, _name(frame))
        if frame is self.leaving:
            if handoff.is_possible(frame):
                self._stop_watching()
                handoff.hand_off(vm)
            else:
                vm.step()
        elif instruction.opname == "FOR_ITER":
            self._next_turn(frame)
        else:
            self._run_segment()

    def _next_turn(self, frame: Frame) -> None:
        """Advance a loop for real, as an iterator from an earlier segment requires."""
        iterator = frame.stack[-ITERATOR_SLOTS]
        self._begin_step()
        if type(iterator) not in LOOP_ITERATORS:
            self._stop(Reason.DATA, type_name(iterator))
        del iterator
        self.vm.step()

    def _run_segment(self) -> None:
        if self.reporters and (raised := self.vm.exceptions.in_flight) is not None:
            for reporter in self.reporters:
                reporter.stepper.finish(raised)
        point = point_of(self.vm)
        entries = self.cache.entries.get(point, ())
        for entry in entries:
            if entry not in self.tried and _replay(entry, self.vm, self.tried):
                if self.reporters:
                    self.report_hit(entry, point[1:] == (0,))
                break
        else:
            recorded = self._record(point, entries)
            if recorded is None:
                return
            entry = recorded
        self.tried.clear()
        ending = entry.ending
        worked = entry.ops or ending.reason in TENSOR_WORK
        self.idle_turns = ending.idle_turns + (0 if worked else self.idle_turns)
        if ending.real:
            if ending.reason is not None and not entry.is_cell:
                self._count_break(entry)
            self._run_declined(ending.reason, ending.subject)

    def _count_break(self, entry: Entry) -> None:
        """Hand a function to CPython, now and in later calls, if a loop in it keeps breaking."""
        vm, cache = self.vm, self.cache
        cache.repeated_breaks += entry in self.broken
        self.broken.add(entry)
        if cache.is_not_worth_resuming() and not stops.is_banned(vm, self.full_graph, True):
            cache.handed_over[vm.frames[0].program] = stops.upcoming_place(vm)
            self._leave(Reason.BREAK_IN_LOOP, vm.frames[0].program.code.co_name)

    def _run_declined(self, reason: Reason | None, subject: str) -> None:
        vm = self.vm
        if reason is Reason.FALLBACK_REQUESTED:
            self._leave(reason, subject)
        elif reason is Reason.OP_RAISED:
            # It raised when this was recorded. That is no break in a call where it does not.
            place = stops.upcoming_place(vm)
            vm.step()
            if vm.failed or vm.exceptions.in_flight is not None:
                stops.report(self.reporters, reason, subject, place)
            return
        elif reason is Reason.STATIC_CALL:
            self._stop_watching()
        elif reason is not None:
            self._stop(reason, subject)
        vm.step()

    def _record(self, point: Point, entries: Sequence[Entry]) -> Entry | None:
        vm, cache = self.vm, self.cache
        has_room = cache.has_room(point)
        misses = [] if point in cache.overflow and not has_room else self._explain(entries)
        self.tried.clear()
        if not has_room:
            self._leave(
                Reason.CACHE_LIMIT, cache.overflow.setdefault(point, _what_keeps_changing(misses))
            )
            return None
        cache.learn(misses)
        steppers = [reporter.stepper for reporter in self.reporters]
        for reporter in self.reporters:
            reporter.begin_recording()
        try:
            entry = record(vm, cache.history, stops.upcoming_place(vm), steppers)
        except RecorderFault as fault:
            entry, complaint = None, str(fault)
        if entry is None:
            if vm.frames:
                self._leave(Reason.INTERNAL, complaint)
            return None
        cache.add(point, entry)
        self.watching = True
        for reporter in self.reporters:
            reporter.recorded(entry, point[1:] == (0,), misses)
        return entry

    def _explain(self, entries: Sequence[Entry]) -> list[tuple[Entry, Miss]]:
        misses = []
        for entry in entries:
            abandoned = self.tried.get(entry)
            if abandoned is None:
                misses.append((entry, entry.explain(self.vm)))
            elif abandoned.guard is not None:
                misses.append((entry, Miss([entry.failure(abandoned.guard, abandoned.actual)])))
            else:
                return []  # Its guards held, and an op raised: this is no recompilation.
        return misses

    def report_hit(self, entry: Entry, is_start: bool) -> None:
        self._stop_watching()
        self.vm.exceptions.in_flight = None  # The entry has run the handler's first instruction.
        for reporter in self.reporters:
            reporter.hit(entry, is_start, self.vm)

    def _begin_step(self) -> None:
        if self.watching:
            for reporter in self.reporters:
                reporter.stepper.begin(self.vm)

    def _stop_watching(self) -> None:
        self.watching = False
        for reporter in self.reporters:
            reporter.stepper.finish()

    def _leave(self, reason: Reason, subject: str) -> None:
        self.leaving = self.vm.frames[-1]
        self._stop(reason, subject)

    def _stop(self, reason: Reason, subject: str) -> None:
        if self.forbidden is None:
            self.forbidden = stops.judge(self.vm, self.reporters, self.full_graph, reason, subject)
            if self.forbidden is not None:
                raise self.forbidden


def _name(frame: Frame) -> str:
    program = frame.program
    if program.is_module:
        return "the statement"
    return "the builtin" if program.transparent else program.code.co_name


def _what_keeps_changing(misses: Sequence[tuple[Entry, Miss]]) -> str:
    """The subject of the guard that failed in the most entries."""
    subjects = [
        entry.checks[each.guard].subject for entry, miss in misses for each in miss.failures
    ]
    return f"{max(subjects, key=subjects.count)} keeps changing" if subjects else "no entry matches"
