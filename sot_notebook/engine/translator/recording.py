"""Runs a machine under the recorder until a segment ends, and makes the entry."""

from collections.abc import Sequence

from sot_notebook.engine.interpreter.bytecode import Instruction
from sot_notebook.engine.interpreter.direct import DIRECT
from sot_notebook.engine.interpreter.frame import Frame
from sot_notebook.engine.interpreter.machine import Machine
from sot_notebook.engine.translator.cache import limits
from sot_notebook.engine.translator.entry import Ending, Entry
from sot_notebook.engine.translator.lifetimes import Lifetimes
from sot_notebook.engine.translator.reasons import Break
from sot_notebook.engine.translator.recorder import Recorder
from sot_notebook.engine.translator.segment import History
from sot_notebook.engine.translator.stepper import Stepper
from sot_notebook.engine.translator.variables import Place
from sot_notebook.support.faults import FaultGuard

_LONGEST = 40_000
"""A segment with more instructions than this ends at the next turn of any loop."""


class RecorderFault(Exception):
    """A bug of ours. The machine holds real values again, and its next action is still to run."""


def record(vm: Machine, history: History, start: Place, steppers: Sequence[Stepper]) -> Entry:
    frame_count = len(vm.frames)
    vm.semantics = rec = Recorder(vm, history)
    faults: list[str] = []
    try:
        with FaultGuard(faults.append, expected=(RecursionError,)):
            ending = _run(rec, steppers)
            rec.heap.guard_distinctness()
            rec.frames.write_state()
            return Entry(rec.segment, start, frame_count, ending)
        raise RecorderFault(faults[0])
    finally:
        for stepper in steppers:
            stepper.collect(rec.segment)
            stepper.leave_segment()
        rec.frames.give_back()
        vm.semantics = DIRECT
        rec.release()


def _run(rec: Recorder, steppers: Sequence[Stepper]) -> Ending:
    vm, loops, lifetimes = rec.vm, _Loops(rec), Lifetimes(rec.segment)
    try:
        while vm.frames:
            frame = vm.frames[-1]
            instruction = frame.upcoming
            if instruction is not None:
                if loops.should_cut(frame, instruction):
                    break
                lifetimes.release_dropped(rec.frames.resumable())
                rec.frames.name_what_is_stored(frame, instruction)
                for stepper in steppers:
                    stepper.collect(rec.segment)
                    stepper.begin(vm)
            vm.step()
    except Break as stop:
        return Ending(True, stop.reason, stop.subject, rec.graph.idle_turns, turns=loops.turns)
    return Ending(idle_turns=rec.graph.idle_turns, finishes=not vm.frames, turns=loops.turns)


class _Loops:
    """Decides how far loops are unrolled."""

    def __init__(self, rec: Recorder) -> None:
        self.turns = 0
        self._rec = rec
        self._count = 0
        self._last: Instruction | None = None
        self._turns: dict[tuple[Frame, int], int] = {}
        """For each loop that was entered from above in this segment."""

    def should_cut(self, frame: Frame, instruction: Instruction) -> bool:
        last, self._last = self._last, instruction
        self._count += 1
        if last is None:
            return False
        if last.opname.startswith(_MAY_DROP) and self._rec.frames.delays_a_finalizer():
            return True
        if not instruction.starts_loop:
            return False
        key = frame, instruction.offset
        if last.target != instruction.offset or last.offset < instruction.offset:
            self._turns[key] = 0
            return False
        graph = self._rec.graph
        graph.idle_turns += 1
        self.turns += not frame.program.transparent
        if key not in self._turns:
            return True  # The segment began inside this loop, so it is one turn of it.
        self._turns[key] += 1
        allowed = max(limits.unrolled_turns, graph.longest_walk + 1)
        too_many = self._turns[key] >= allowed and not frame.program.transparent
        return too_many or self._count > _LONGEST or graph.idle_turns >= limits.idle_turns


_MAY_DROP = "POP_TOP", "POP_ITER", "STORE_FAST", "DELETE_FAST", "RETURN_"
