"""The semantics that really runs the program while it writes a segment.

Every operation is classified before it runs: a rule models it, a Python function is inlined, and
anything else is a break.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from sot_notebook.engine.interpreter.frame import Frame
from sot_notebook.engine.interpreter.machine import Machine, Raised
from sot_notebook.engine.interpreter.raising import CONTEXT
from sot_notebook.engine.translator import rules
from sot_notebook.engine.translator.frames import Frames
from sot_notebook.engine.translator.heap import Heap
from sot_notebook.engine.translator.runtime import callers_exception
from sot_notebook.engine.translator.segment import History, Segment, call_template
from sot_notebook.engine.translator.variables import Place, Variable


def place_of(vm: Machine) -> Place:
    return tuple(
        (frame.program, frame.instruction) for frame in vm.frames if not frame.program.transparent
    )


class Recorder:
    """The machine's semantics while it records: each value is a `Variable` of the segment."""

    def __init__(self, vm: Machine, history: History) -> None:
        self.vm = vm
        self.segment = Segment(lambda: place_of(vm), history)
        self.heap = Heap(self.segment)
        self.frames = Frames(vm, self.segment)
        self.graph = rules.GraphState()
        self.constant = self.segment.constant
        self.type_of = self.segment.type_of
        self.pin = self.segment.pin
        self.decide = self.segment.decide
        self._callers_exception: Variable | None = None

    # The machine's questions

    def peek(self, value: Variable) -> Any:
        return value.value

    def is_missing(self, value: Variable) -> bool:
        return self.frames.may_be_unbound(value) and self.segment.is_missing(value)

    def items(self, values: Variable) -> Sequence[Variable]:
        return self.heap.tuple_items(values)

    def apply(self, vm: Machine, primitive: Callable[..., Any], operands: Sequence[Any]) -> Any:
        return rules.call(self, self.constant(primitive), operands, {})

    def call(self, vm: Machine, callee: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return rules.call(self, callee, args, kwargs)

    def call_unpacked(self, vm: Machine, callee: Any, args: Any, kwargs: Any | None) -> Any:
        return rules.call_unpacked(self, callee, args, kwargs)

    def generator(self, frame: Frame) -> Variable:
        return rules.new_generator(self, frame)

    # For rules

    def invoke(self, function: Any, /, *args: Any, **kwargs: Variable) -> Any:
        """Record a call. Whatever is not a Variable yet is a constant."""
        callee, *operands = (
            each if type(each) is Variable else self.constant(each) for each in (function, *args)
        )
        return rules.call(self, callee, operands, kwargs)

    def attempt(
        self, function: Callable[..., Any], *operands: Variable, targets: Sequence[Variable] = ()
    ) -> Any:
        """Really call a function whose outcome the guards have decided, and return its result.

        If it raises, so does the program. `targets` are the objects that it may have changed.
        """
        try:
            return function(*(operand.value for operand in operands))
        except (RecursionError, MemoryError):
            raise
        except Exception as caught:
            error = caught.with_traceback(None)
        template = call_template("failure", 0, len(operands) + 1)
        variable = self.segment.fresh(error, template, self.constant(function), *operands)
        del error
        if targets:
            self.segment.effect(targets, "{0}", variable)
        self.heap.exception(variable).set(CONTEXT, self.handled())
        raise Raised(variable)

    def fail(self, function: Callable[..., Any], *operands: Variable) -> NoReturn:
        self.attempt(function, *operands)
        raise AssertionError(f"{function} was expected to fail")

    def handled(self) -> Variable:
        """What `sys.exc_info()[1]` is: the innermost handled exception, or the caller's."""
        if handled := self.vm.exceptions.handled:
            return handled[-1]  # type: ignore[no-any-return]
        if self._callers_exception is None:
            self._callers_exception = self.segment.derive(
                callers_exception(), "callers_exception()", label="sys.exc_info()[1]"
            )
        return self._callers_exception

    def release(self) -> None:
        self.heap.release()
        self.segment.release()
        vars(self).clear()
