"""Decides when observation is full and when it is cheap, and looks at each cheap pass's end.

A loop is observed in full for `detailed_passes` healthy passes. The last few are taped as well, and
the very last is replayed as a trial. If that gives the same results, the checks are paused: a step
is only taped, and its loss and gradient norms are read once. A step that turns out bad, or that ran
new code, is then replayed for the checks. A new model or `backward()` call begins a new loop.
A healthy step that is like the one before takes a shorter way still, through `SteadyLoop`.
"""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from threading import get_ident
from types import FrameType
from typing import Any

from sot_notebook.diagnosis.events import GraphNode, Rates, Tensor
from sot_notebook.diagnosis.measuring import Measures
from sot_notebook.producers.autograd.attachment import Attachment
from sot_notebook.producers.autograd.forward import ForwardReporter
from sot_notebook.producers.autograd.passes import PassStack
from sot_notebook.producers.autograd.replay import Replay
from sot_notebook.producers.autograd.steady import SteadyLoop
from sot_notebook.producers.autograd.tape import Tape, untaped
from sot_notebook.producers.autograd.tape_adapter import TapeAdapter
from sot_notebook.support.frames import RawStack, calling_frame, calling_stack, capture, stack_key
from sot_notebook.support.patches import Watching
from sot_notebook.support.weak import WeakIdentityMap

_TAPED_PASSES = 8
"""Networks may take turns, so one pass that can be taped says little about the next."""
_LONGEST_WAIT = 5_000
_MOST_PLACES = 100_000
_SHORTEST_LIMIT, _LONGEST_TAPE = 64, 100_000
_TOLERANCE = 1e-3
"""Between a pass's norms and its replay's. A GPU adds some sums up in no fixed order."""


class Pacer:
    """Paces one run, in the thread that started it."""

    def __init__(
        self,
        attachment: Attachment,
        forward: ForwardReporter,
        passes: PassStack,
        adapter: TapeAdapter,
    ) -> None:
        self._attachment, self._forward, self._passes = attachment, forward, passes
        self._adapter, self._monitor, self._reader = adapter, forward.monitor, forward.reader
        self._thread = get_ident()
        self._wait = self._passes_left = max(self._monitor.detailed_passes, 2)
        self._known_places: set[int] = set()
        self._latest_stacks: list[RawStack] = []
        self._steady: SteadyLoop | None = None
        self._nodes: WeakIdentityMap[GraphNode] = WeakIdentityMap()
        """The nodes of the leaves of earlier steps."""
        self._longest_step = 0
        self._spoiled_at: dict[int, RawStack] = {}
        """By parameter's id, the write that made its gradient non-finite after the pass."""

    def start_cheap_pass(self, roots: Sequence[Tensor]) -> Tape | None:
        """If this plain pass can be cheap, suspend the tape and return it for `end_cheap_pass`."""
        tape = self._forward.tape
        if tape is None or tape.thread != get_ident() or not all(map(tape.__contains__, roots)):
            return None
        if self._adapter.obstacle():
            return None
        tape.thread = None
        return tape

    def end_cheap_pass(
        self, tape: Tape, call: partial[Any], caller: FrameType, error: BaseException | None
    ) -> None:
        tape.thread, caller = self._thread, calling_frame(caller)
        if error is None and self._steady and self._steady.report_pass(call.args[0], caller):
            tape.keep_as_last_step()
            tape.clear()
            return
        if self._monitor.is_paused and isinstance(error, Exception | None):
            self._look_at_cheap_pass(tape, call, caller, error)
        if error is None:
            self._monitor.stop_if_bad()

    def full_pass(self, call: partial[Any], roots: Sequence[Tensor], is_plain: bool) -> Watching:
        """Watches any other pass. One that `is_plain` only accumulates gradients."""
        if self._passes.running is not None or not self._monitor.wants_measures:
            return
        tape = self._tape_for(roots, is_plain)
        _, error = yield from untaped(tape)
        if get_ident() == self._thread and isinstance(error, Exception | None):
            self._full_pass_ended(tape, call, roots, error)
        if error is None:
            self._monitor.stop_if_bad()

    def has_seen_gradients(self) -> bool:
        """Whether the gradients are still those that were read at the end of a cheap pass."""
        tape = self._forward.tape
        return self._monitor.is_paused and not (tape and tape.gradients_changed)

    def report_repeated_step(self, optimizer: object, rates: Rates, caller: FrameType) -> bool:
        """Report an optimizer's step if it is like the last. Then no more need be said of it."""
        steady = self._steady if get_ident() == self._thread else None
        return steady is not None and steady.report_step(optimizer, rates, caller)

    def stepping(self, parameters: Sequence[Tensor], gradients: Sequence[Tensor | None]) -> None:
        """An optimizer is about to step. It may raise `BadStep`."""
        monitor, reader, tape = self._monitor, self._reader, self._forward.tape
        if self.has_seen_gradients():
            return
        pairs = zip(parameters, gradients, strict=False)
        readable = [(p, it) for p, it in pairs if it is not None and reader.is_readable(it)]
        if tape:
            tape.gradients_changed = False
        if monitor.stop:
            monitor.guard_step([gradient for _, gradient in readable], calling_stack())
        elif monitor.is_paused and not (monitor.last_measures and monitor.last_measures.is_scaled):
            norms = reader.read_together((), [gradient for _, gradient in readable])
            for (parameter, gradient), norm in zip(readable, norms, strict=True):
                if not math.isfinite(norm) and (write := reader.last_write(gradient)):
                    self._spoiled_at[id(parameter)] = write

    def stepped(
        self, parameters: Sequence[Tensor], gradients: Sequence[Tensor | None], stack: RawStack
    ) -> None:
        """An optimizer has stepped. While the checks are paused, its writes were not seen."""
        if self._forward.tape is None or get_ident() != self._thread:
            return
        self._cut()
        if self._monitor.is_paused:
            pairs = zip(parameters, gradients, strict=True)
            written = [parameter for parameter, gradient in pairs if gradient is not None]
            self._reader.note_step(written, stack)
            for parameter in written if self._spoiled_at else ():
                self._reader.note_step([parameter], self._spoiled_at.pop(id(parameter), stack))

    def catch_up(self, has_raised: bool) -> None:
        """The user's code has ended. What it runs next is new code."""
        self._monitor.flush()
        tape = self._forward.tape
        if tape and self._monitor.is_paused:
            self._settle(tape, must_replay=has_raised or tape.has_finiteness_test)
        self._wait = max(self._monitor.detailed_passes, 2)
        self._observe_in_full()

    def _tape_for(self, roots: Sequence[Tensor], is_plain: bool) -> Tape | None:
        if (tape := self._forward.tape) is None:
            return None
        if get_ident() != self._thread:
            self._refuse("backward passes run in several threads")
        elif not is_plain:
            self._refuse("it calls grad(), or builds a graph of its gradients")
        elif not all(map(tape.__contains__, roots)):
            self._refuse("its graph was begun before an earlier backward pass or optimizer step")
        elif self._monitor.is_paused:
            self._refuse(self._adapter.obstacle() or "a backward pass starts inside another call")
        return self._forward.tape

    def _full_pass_ended(
        self,
        tape: Tape | None,
        call: partial[Any],
        roots: Sequence[Tensor],
        error: Exception | None,
    ) -> None:
        measures = self._monitor.last_measures
        if error is not None or measures is None or not measures.is_finite:
            self._observe_in_full()
            return
        self._passes_left -= 1
        self._are_new([calling_stack()])
        if tape and self._passes_left <= 0:
            tape.add_pass(call)
            if obstacle := self._trial(tape, roots):
                self._refuse(obstacle)
                return
            self._set_paused(True)
            self._monitor.why_full = ""
        if tape:
            self._learn_nodes(tape)
            self._next_step(tape)
        elif self._passes_left <= _TAPED_PASSES:
            callbacks = self._refuse, self._cut_if_done
            self._forward.tape = Tape(self._reader, self._adapter, self._forward.thread, *callbacks)
            self._start_afresh(self._forward.tape)

    def _look_at_cheap_pass(
        self, tape: Tape, call: partial[Any], caller: FrameType, error: Exception | None
    ) -> None:
        monitor, stack = self._monitor, capture(caller)
        is_new_model = any(map(self._adapter.is_parameter, self._learn_nodes(tape)))
        is_new_loop = self._are_new([stack]) or is_new_model
        reached = filter(None, map(self._nodes.get, reversed(tape.leaves.values())))
        loss, others = tape.loss_and_others(call.args[0])
        found = monitor.measurer.measure(loss, () if error else reached, others)
        is_bad = error is not None or not found.is_finite
        count, replay = monitor.pass_count, None
        if self._is_new_code(tape) or is_bad or is_new_loop:
            tape.add_pass(call)
            replay = self._replay(tape)
        if monitor.pass_count == count:
            monitor.report_measures(stack, found, None)
        if replay and is_bad and not self._is_reproduced(count + 1, error, found):
            monitor.note(
                f"Backward pass {count + 1:,} {'raised' if error else 'was not finite'}, but "
                f"its replay {f'raised {replay.error}' if replay.error else 'was healthy'}, so "
                "the cause was not observed. It may lie in another process."
            )
        if is_bad or is_new_loop:
            self._observe_in_full()
            return
        self._steady = self._steady or SteadyLoop(tape, self._reader, monitor)
        self._steady.learn_pass(caller, was_replayed=replay is not None)
        self._next_step(tape)

    def _is_reproduced(self, number: int, error: Exception | None, found: Measures) -> bool:
        record = self._monitor.last_pass
        if record is None or record.number != number:
            return False
        if error is not None:
            return record.failure is not None
        figures = filter(None, record.gradients.values())
        scalars = found.loss or 0.0, *found.others
        return any(it.nans or it.infs for it in figures) or not all(map(math.isfinite, scalars))

    def _trial(self, tape: Tape, roots: Sequence[Tensor]) -> str:
        """Replay a pass that was observed in full. Return how the two differ, if they do."""
        reader, record = self._reader, self._monitor.last_pass
        replay = Replay(tape, self._adapter, self._forward, self._attachment).run(False)
        if replay.error or record is None:
            return f"a trial replay raised {replay.error}"
        seen, copies = reader.read_together((), roots), [*map(replay.copies.get, roots)]
        for leaf in tape.leaves.values():
            node = reader.node(leaf)
            if figures := node and record.gradients.get(node):
                seen.append(figures.norm or 0.0)
                copies.append(reader.gradient(replay.copies.get(leaf)))
        again = iter(reader.read_together((), [it for it in copies if it is not None]))
        floor = _TOLERANCE**2 * max(seen)  # Below it, a gradient is rounding noise.
        agrees = all(
            math.isclose(
                norm, 0 if copy is None else next(again), rel_tol=_TOLERANCE, abs_tol=floor
            )
            for norm, copy in zip(seen, copies, strict=True)
        )
        return "" if agrees else "a trial replay of a healthy step gave other gradients"

    def _cut_if_done(self) -> None:
        """The tape is too long, or a parameter on it is about to be written."""
        if (tape := self._forward.tape) is None:
            return
        length = len(tape.entries)
        if tape.length_limit <= length < _longest(self._longest_step) and tape.has_open_graph():
            tape.length_limit = length * 3 // 2
        else:
            self._cut()

    def _cut(self) -> None:
        """Start the tape afresh between two passes, as in a validation loop."""
        if (tape := self._forward.tape) is not None and (tape.entries or tape.entered):
            if self._monitor.is_paused and self._settle(tape, must_replay=False):
                self._observe_in_full()
            else:
                self._start_afresh(tape)

    def _settle(self, tape: Tape, must_replay: bool) -> bool:
        """Deal with calls that no pass has followed. Return whether a loss among them was bad."""
        values = self._reader.read_together([*tape.scalars.values()], ())
        is_bad = not all(map(math.isfinite, values))
        if self._is_new_code(tape) or is_bad or (tape.entries and must_replay):
            replay = self._replay(tape)
            if is_bad and replay.error:
                self._monitor.note(f"A loss was not finite, but its replay raised {replay.error}.")
        return is_bad

    def _is_new_code(self, tape: Tape) -> bool:
        """Whether it has a call from a stack that was not seen before. From now on it has been."""
        if (stacks := tape.stacks()) == self._latest_stacks:
            return False
        self._latest_stacks = stacks
        return self._are_new(stacks)

    def _are_new(self, stacks: Iterable[RawStack]) -> bool:
        new = {hash(stack_key(stack)) for stack in stacks} - self._known_places
        if len(self._known_places) < _MOST_PLACES:
            self._known_places |= new
        return bool(new)

    def _replay(self, tape: Tape) -> Replay:
        self._set_paused(False)
        try:
            self._monitor.is_replaying = True
            return Replay(tape, self._adapter, self._forward, self._attachment).run(True)
        finally:
            self._monitor.is_replaying = False
            self._set_paused(True)

    def _learn_nodes(self, tape: Tape) -> list[Tensor]:
        """Return the leaves that no earlier step had."""
        new = self._nodes.missing(tape.leaves.values())
        for leaf in new:
            if (node := self._reader.node(leaf)) is not None:
                self._nodes[leaf] = node
        return [leaf for leaf in new if leaf in self._nodes]

    def _next_step(self, tape: Tape) -> None:
        self._longest_step = max(self._longest_step, len(tape.entries))
        tape.keep_as_last_step()
        self._start_afresh(tape)

    def _start_afresh(self, tape: Tape) -> None:
        if not self._monitor.is_paused:
            self._is_new_code(tape)
        tape.clear()
        tape.length_limit = 2 * self._longest_step + _SHORTEST_LIMIT

    def _refuse(self, obstacle: str) -> None:
        """Observe in full from here on, and wait twice as long before the next trial."""
        if (tape := self._forward.tape) is None:
            return
        if self._monitor.is_paused and get_ident() == self._thread:
            self._settle(tape, must_replay=True)
            self._passes.is_half_observed = True
        self._monitor.why_full = (
            f"Every op is observed, which is slower, because a step cannot be replayed: {obstacle}."
        )
        self._wait = min(2 * self._wait, _LONGEST_WAIT)
        self._observe_in_full()

    def _observe_in_full(self) -> None:
        if self._forward.tape is not None:
            self._forward.tape.close()
        self._forward.tape, self._passes_left, self._latest_stacks = None, self._wait, []
        self._steady = None
        if self._monitor.is_paused:
            self._set_paused(False)

    def _set_paused(self, is_paused: bool) -> None:
        self._reader.store_steps()
        self._monitor.is_paused = is_paused
        self._adapter.set_paused(is_paused)


def _longest(step: int) -> int:
    """How long a tape may grow while a graph on it is alive. One that never has a pass is cut."""
    return 8 * step + _SHORTEST_LIMIT if step else _LONGEST_TAPE
