"""A stack of frames that runs one action at a time, and unwinds exceptions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from sot_notebook.engine.interpreter import primitives, tracebacks

if TYPE_CHECKING:
    from sot_notebook.engine.interpreter.bytecode import Block
    from sot_notebook.engine.interpreter.frame import Frame

ENTERED: Any = object()
"""What a call gives when it pushed a frame: its result arrives when that frame returns."""


class Raised(Exception):
    """Carries the program's exception, in the semantics' form, from an action to the machine."""

    def __init__(self, error: Any, again: bool = False) -> None:
        self.error = error
        self.again = again
        """A re-raise adds no traceback entry for its own frame."""


class Semantics(Protocol):
    """What the machine's values are, and how anything is done to them."""

    def constant(self, value: Any) -> Any: ...

    def peek(self, value: Any) -> Any:
        """The real value, for decisions that the position in the code already settles."""

    def decide(self, condition: Any) -> bool:
        """The real value of a bool that control flow is about to follow."""

    def is_missing(self, value: Any) -> bool: ...

    def items(self, values: Any) -> Sequence[Any]:
        """The items of a tuple that a primitive returned."""

    def apply(self, vm: Machine, primitive: Callable[..., Any], operands: Sequence[Any]) -> Any:
        """Call a real function. Gives a value or ENTERED, or raises `Raised`."""

    def call(self, vm: Machine, callee: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Like `apply`, for a callee that is one of the machine's values."""

    def call_unpacked(self, vm: Machine, callee: Any, args: Any, kwargs: Any | None) -> Any:
        """`callee(*args, **kwargs)`."""

    def generator(self, frame: Frame) -> Any:
        """A generator that will run `frame`."""


class ExceptionStack:
    """The exception in flight, and those being handled by the machine's frames."""

    __slots__ = ("_frames", "in_flight")

    def __init__(self, frames: list[Frame]) -> None:
        self._frames = frames
        self.in_flight: Any = None
        """Set from the raise until the first instruction of the handler has run."""

    @property
    def handled(self) -> list[Any]:
        """Oldest first. Each frame keeps its own, so that a generator takes them with it."""
        return [error for frame in self._frames for error in frame.handled]


class Machine:
    """The bytecode interpreter: a stack of frames, run one action at a time under a semantics."""

    __slots__ = ("exceptions", "failed", "frames", "outcome", "semantics")

    def __init__(self, frame: Frame, semantics: Semantics) -> None:
        self.frames = [frame]
        self.semantics = semantics
        self.exceptions = ExceptionStack(self.frames)
        self.outcome: Any = None
        """Once no frame is left: the result or, if `failed`, the exception."""
        self.failed = False

    def step(self) -> None:
        """Run one action. If the semantics declines by raising, the action is still to run."""
        frame = self.frames[-1]
        action = frame.program.actions[frame.pc]
        frame.pc += 1
        self.exceptions.in_flight = None
        try:
            action(self, frame)
            return
        except Raised as raised:
            error, again = raised.error, raised.again
        except BaseException:
            frame.pc -= 1
            raise
        # Outside the except block, or finalizers would see our exception as the one being handled.
        self.unwind(error, again)

    def leave(self, value: Any) -> None:
        """Pop the top frame and give `value` to its caller."""
        self.frames.pop().running = False
        if self.frames:
            self.frames[-1].stack.append(value)
        else:
            self.outcome = value

    def resume(self, frame: Frame, value: Any, thrown: bool) -> None:
        """Push a suspended generator's frame. It will give back `(finished, value)`."""
        frame.stack += value, self.semantics.constant(thrown)
        frame.running = True
        self.frames.append(frame)

    def pair(self, finished: bool, value: Any) -> Any:
        operands = self.semantics.constant(finished), value
        return self.semantics.apply(self, primitives.build_tuple, operands)

    def unwind(self, error: Any, again: bool = False) -> None:
        """Take `error` to its handler, or out of the machine."""
        constant, apply = self.semantics.constant, self.semantics.apply
        while self.frames:
            frame = self.frames[-1]
            program = frame.program
            if not again and not program.transparent:
                place = constant(program.code), constant(frame.instruction)
                apply(self, tracebacks.add_entry, (error, *place, frame.function))
            for block in reversed(frame.instruction.blocks):
                if block.kind != "except":
                    self._enter_handler(frame, block, error)
                    return
                frame.handled.pop()
            if not program.transparent:
                names = frame.names if program.is_module else constant(None)
                operands = error, constant(program), names, *frame.locals
                apply(self, tracebacks.keep_locals, operands)
            self.finish(self.frames.pop())
            again = False
        self.outcome, self.failed = error, True

    def finish(self, frame: Frame) -> None:
        frame.finished, frame.running = True, False
        frame.locals.clear()
        frame.stack.clear()

    def _enter_handler(self, frame: Frame, block: Block, error: Any) -> None:
        constant = self.semantics.constant
        if not frame.instruction.is_cleanup:
            frame.raised_at = frame.instruction
        del frame.stack[block.depth :]
        if block.pushes_offset:
            frame.stack.append(constant(frame.instruction.offset))
        if block.kind == "try":
            # 3.10 pushes two (traceback, value, type) triples. Only the values are ever read,
            # and a match against the type is a match against the value.
            none = constant(None)
            frame.stack += none, frame.handled[-1] if frame.handled else none, none, none, error
            frame.handled.append(error)
        frame.stack.append(error)
        frame.pc = frame.program.entries[block.target]
        self.exceptions.in_flight = error
