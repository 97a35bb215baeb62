"""The semantics in which values are real objects and every call is really made."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sot_notebook.engine.interpreter import generators, primitives, standin, tracebacks
from sot_notebook.engine.interpreter.frame import Frame
from sot_notebook.engine.interpreter.machine import Machine, Raised

_NO_KEYWORDS: dict[str, Any] = {}
# The machine's own book-keeping, which neither fails nor runs the user's code.
_NEEDS_NO_CALLER = (primitives.build_tuple, tracebacks.add_entry, tracebacks.keep_locals)

_inert: set[tuple[int, int]] = set()


def runs_no_python(primitive: Callable[..., Any], *kinds: type) -> None:
    """Declare that `primitive` runs none of the user's code on an operand of these exact types,
    and changes nothing if it raises. It is then first tried without stand-in frames."""
    _inert.update((id(primitive), id(kind)) for kind in kinds)


runs_no_python(next, *(type(iter(each)) for each in (range(0), [None], (None,))))
runs_no_python(operator.truth, bool)


class Direct:
    """The machine's semantics for plain execution, on real objects."""

    def constant(self, value: Any) -> Any:
        return value

    peek = decide = items = constant

    def is_missing(self, value: Any) -> bool:
        return value is primitives.MISSING

    def apply(self, vm: Machine, primitive: Callable[..., Any], operands: Sequence[Any]) -> Any:
        if operands and (id(primitive), id(type(operands[0]))) in _inert:
            try:
                return primitive(*operands)
            except Exception:
                pass  # It raises again below, from the user's line.
        elif primitive in _NEEDS_NO_CALLER:
            return primitive(*operands)
        return self.call(vm, primitive, operands, _NO_KEYWORDS)

    def call(self, vm: Machine, callee: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        callers, handled = [], None
        for frame in vm.frames:
            program = frame.program
            if frame.handled:
                handled = frame.handled[-1]
            if not program.transparent:
                scope = frame.function.__globals__, _locals(frame)
                callers.append((program.code, frame.instruction, *scope))
        try:
            return standin.call_from(callers[-standin.MAX_CALLERS :], handled, callee, args, kwargs)
        except BaseException as error:
            tracebacks.drop_own_entries(error)
            raise Raised(error) from None
        finally:
            # The callee's traceback keeps this frame, and must not keep the user's variables.
            del vm, callee, args, kwargs, callers, handled

    def call_unpacked(self, vm: Machine, callee: Any, args: Any, kwargs: Any | None) -> Any:
        return self.call(vm, callee, args, _NO_KEYWORDS if kwargs is None else kwargs)

    def generator(self, frame: Frame) -> Any:
        return generators.make_generator(frame, frame.function, self)


def _locals(frame: Frame) -> Any:
    if not frame.program.is_module:
        return standin.variables(frame.program, frame.locals)
    # From 3.12 a comprehension in a cell keeps its variables in the cell's frame.
    inner = standin.variables(frame.program, frame.locals) if frame.locals else None
    return {**frame.names, **inner} if inner else frame.names


DIRECT = Direct()
