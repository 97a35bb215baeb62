"""Turns the machine's state before each instruction into a step of the trace."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from types import ModuleType
from typing import Any

from sot_notebook.engine.interpreter import bytecode
from sot_notebook.engine.interpreter.frame import Frame
from sot_notebook.engine.interpreter.machine import Machine
from sot_notebook.engine.interpreter.primitives import MISSING
from sot_notebook.engine.interpreter.program import Program
from sot_notebook.engine.interpreter.raising import CAUSE, CONTEXT
from sot_notebook.engine.translator.describe import describe
from sot_notebook.engine.translator.rules.tensors import reshapes
from sot_notebook.engine.translator.segment import Segment, guard_text, render_label
from sot_notebook.engine.translator.variables import (
    Effect,
    Guard,
    Operation,
    Stage,
    Variable,
    real_value,
)
from sot_notebook.trace.handlers import through_cleanup
from sot_notebook.trace.location import Location
from sot_notebook.trace.log import TranslationLog
from sot_notebook.trace.stacks import locate_line
from sot_notebook.trace.translation import (
    Event,
    ExceptionEntry,
    Handler,
    Instruction,
    Local,
    Step,
    Value,
)

_NAME_OPCODES = frozenset(("LOAD_NAME", "STORE_NAME", "DELETE_NAME"))


class Stepper:
    """Makes the steps of one run. A step stays open for its events until the next begins."""

    def __init__(self, log: TranslationLog) -> None:
        self.seconds = 0.0
        """The time spent on describing steps, which is no part of compiling."""
        self._log = log
        self._open: Step | None = None
        self._events: list[Event | Guard] = []
        self._seen_lines = 0
        self._locations: dict[bytecode.Instruction, Location] = {}
        self._shown: dict[tuple[str, Variable], Local | None] = {}
        """The locals as they were last put into words, until anything is changed in place."""
        self._cell_names: dict[Program, list[str]] = {}
        self._handlers: dict[bytecode.Instruction, tuple[Handler, ...]] = {}
        self._in_flight: ExceptionEntry | None = None

    def locate(self, program: Program, instruction: bytecode.Instruction) -> Location:
        if instruction not in self._locations:
            span = None
            if instruction.span is not None:
                last_line, start, end = instruction.span
                span = start, end if last_line == instruction.lineno else None
            code, lined = program.code, instruction
            if not instruction.has_line:
                lined = bytecode.past_prologue(instruction)
                lined = bytecode.next_with_line(lined, program.instructions)
            location = locate_line(code.co_filename, lined.lineno, code.co_name, span)
            self._locations[instruction] = location
        return self._locations[instruction]

    def begin(self, vm: Machine) -> None:
        """Start the step for the top frame's next instruction, if the user can see that frame."""
        frame, in_flight = vm.frames[-1], vm.exceptions.in_flight
        program, instruction = frame.program, frame.upcoming
        if program.transparent or instruction is None:
            return
        started = time.perf_counter()
        self.finish(in_flight)
        callers = (each for each in vm.frames[:-1] if not each.program.transparent)
        if instruction not in self._handlers:
            self._handlers[instruction] = through_cleanup(_handlers(program, instruction))
        shown_at = frame.raised_at if instruction.is_cleanup else None
        self._open = Step(
            number=self._log.steps.count,
            opname=instruction.opname,
            offset=instruction.offset,
            code=self._log.code_index(program.code, lambda: _listing(program)),
            location=self.locate(program, shown_at or instruction),
            callers=tuple(self.locate(each.program, each.instruction) for each in callers),
            stack=tuple(map(_value, frame.stack)),
            locals=tuple(self._locals(frame)),
            exceptions=self._exceptions(vm, instruction),
            handlers=self._handlers[instruction],
            cleanup=instruction.is_cleanup,
        )
        self.seconds += time.perf_counter() - started

    def unfinished(self) -> Step | None:
        """The step in progress, with its events so far."""
        return self._open and _with_events(self._open, self._events)

    def resume(self, step: Step | None) -> None:
        """Make a recorded step the one in progress again, after a cache hit has run up to it."""
        self._open = step

    def note(self, event: Event) -> int | None:
        """Add an event to the step in progress, and return that step's number."""
        if self._open is None:
            return None
        self._events.append(event)
        return self._open.number

    def collect(self, segment: Segment) -> None:
        """Credit what the segment has gained to the step in progress."""
        for line in segment.lines[self._seen_lines :]:
            if isinstance(line, Effect) or (isinstance(line, Operation) and reshapes(line.name)):
                self._shown.clear()
            if isinstance(line, Guard):
                self._events.append(line)
            elif isinstance(line, Operation) and line.summary is not None:
                result = line.result
                text = f"{result.label} = {render_label(result.template, result.operands)}"
                self._events.append(Event("op", text))
            elif isinstance(line, Effect) and line.text:
                self._events.append(Event("effect", line.text))
        self._seen_lines = len(segment.lines)

    def leave_segment(self) -> None:
        self._seen_lines = 0
        self._shown.clear()

    def finish(self, raised: Any = None) -> None:
        """End the step in progress, which may have raised an exception."""
        step, self._open = self._open, None
        events, self._events = self._events, []
        if step is None:
            return
        if raised is not None:
            events.append(Event("raise", describe(real_value(raised))))
        step = _with_events(step, events)
        if step.number < self._log.steps.count:  # A cache hit has repeated it.
            self._log.exceptions.add(step)
        else:
            self._log.add_step(step)

    def _exceptions(
        self, vm: Machine, instruction: bytecode.Instruction
    ) -> tuple[ExceptionEntry, ...]:
        in_flight = real_value(vm.exceptions.in_flight)
        handled = [real_value(each) for each in vm.exceptions.handled]
        if in_flight is not None:
            self._in_flight = _entry(in_flight, "in flight")
        elif not instruction.is_cleanup:  # Clean-up code only carries the exception onwards.
            self._in_flight = None
        entries = [_entry(error, "handled") for error in handled]
        if self._in_flight is None:
            return tuple(entries)
        if bytecode.VERSION == (3, 10):
            del entries[-1:]  # 3.10 starts handling it as it jumps to the handler.
        return *entries, self._in_flight

    def _locals(self, frame: Frame) -> Iterable[Local]:
        program = frame.program
        for name, value in zip(program.slots, frame.locals, strict=False):
            if type(value) is not Variable:
                local = _local(name, value)
            elif (name, value) in self._shown:
                local = self._shown[name, value]
            else:
                local = self._shown[name, value] = _local(name, value)
            if local is not None:
                yield local
        if program.is_module:
            if program not in self._cell_names:
                used = (
                    each.argval
                    for each in program.instructions.values()
                    if each.opname in _NAME_OPCODES
                )
                self._cell_names[program] = list(dict.fromkeys(used))
            names = real_value(frame.names)
            for name in self._cell_names[program]:
                if name in names and type(names[name]) is not ModuleType:
                    yield Local(name, _value(names[name]))


def _with_events(step: Step, events: Iterable[Event | Guard]) -> Step:
    shown = [
        Event("guard", guard_text(each)) if isinstance(each, Guard) else each
        for each in events
        if not isinstance(each, Guard) or (each.needed and not each.loose)
    ]
    return replace(step, events=(*step.events, *shown)) if shown else step


def _local(name: str, value: Any) -> Local | None:
    shown = _value(value)
    return None if shown.text in ("NULL", repr(MISSING)) else Local(name, shown)


def _value(value: Any) -> Value:
    real = real_value(value)
    named = type(value) is Variable and value.stage in (Stage.INPUT, Stage.COMPUTE)
    return Value("NULL" if real is MISSING else describe(real), value.label if named else "")


def _entry(error: BaseException, state: Any) -> ExceptionEntry:
    cause, context = (link.__get__(error) for link in (CAUSE, CONTEXT))
    links = (None if each is None else describe(each) for each in (cause, context))
    return ExceptionEntry(describe(error), state, *links)


def _handlers(program: Program, instruction: bytecode.Instruction) -> Iterator[Handler]:
    """The handlers that an exception would meet if each passed it on, innermost first."""
    while block := next((it for it in reversed(instruction.blocks) if it.kind != "except"), None):
        instruction = program.instructions[block.target]
        first = bytecode.next_with_line(bytecode.past_prologue(instruction), program.instructions)
        lineno = None if instruction.is_cleanup else first.lineno
        yield Handler(
            "table" if block.kind == "row" else "block", block.target, lineno, block.covers
        )


def _listing(program: Program) -> Iterable[Instruction]:
    for each in program.instructions.values():
        argument = (
            describe(each.argval) if "_CONST" in each.opname and each.argrepr else each.argrepr
        )
        if each.target is not None:
            argument = f"to {each.target}"
        elif not argument and each.argval is not None:
            argument = str(each.arg)
        yield Instruction(
            each.offset, each.opname, argument, each.lineno if each.has_line else None
        )
