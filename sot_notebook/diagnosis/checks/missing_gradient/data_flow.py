"""Tells whether the result of one call in the user's program can become an argument of another.

A value that leaves as a NumPy array or a Python number cannot be tagged without changing the
program. So its way back into a tensor is found by following stores and loads in the bytecode.
Only the net stack effect of most opcodes is needed, and that is the same question on any Python.
"""

import inspect
import re
from collections.abc import Sequence
from dataclasses import dataclass
from types import CodeType

from sot_notebook.support.bytecode import RawInstruction
from sot_notebook.support.frames import Site

from .disassembly import Disassembler, Disassembly

_LOADS = ("LOAD_FAST", "LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_CLOSURE")
_STORES = ("STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF")
_COLLECTS = ("LIST_APPEND", "SET_ADD", "MAP_ADD")
_SUBSCRIPTS = ("BINARY_SUBSCR", "BINARY_SLICE")
_SUBSCRIPT_OP = 26
"""From Python 3.14 on, a subscript is the BINARY_OP with this argument."""
_REPEATS = ("GET_ITER", "FOR_ITER", "DUP_TOP", "UNPACK_SEQUENCE", "UNPACK_EX")
_DISCARDS = ("POP_", "JUMP_IF", "END_FOR", "DELETE_", "RAISE_")
_NO_FALL_THROUGH = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE", "RETURN_", "RAISE_")
_MUTATORS = frozenset({"append", "appendleft", "extend", "insert", "add", "update", "setdefault"})
_METADATA = frozenset({"shape", "dtype", "size", "ndim"})


@dataclass(frozen=True, slots=True)
class _Slot:
    """One item of the value stack."""

    derived: bool = False
    name: str = ""
    """The variable, or `.attribute`, that it was loaded from."""
    receiver: str = ""
    """For a call such as `rows.append(x)`, the container that takes the argument."""
    items: tuple["_Slot", ...] = ()


class DataFlow:
    """Follows values through bytecode. Each frame is walked once for the values that it gets."""

    def __init__(self) -> None:
        self._disassembler = Disassembler()
        self._walks: dict[object, _Walk] = {}

    def reaches(
        self, source: Sequence[Site], sink: Sequence[Site], absorbed: Sequence[Site]
    ) -> bool:
        """Whether what `source` returned can be an operand of `sink`. Both are outermost first.

        The calls at `absorbed` are known to make a tensor of it, which is followed by other means.
        """
        find, shared = self._disassembler.find, 0
        while shared < min(len(source), len(sink)) - 1 and find(source[shared]) == find(
            sink[shared]
        ):
            shared += 1
        if not source or not sink or find(source[shared])[0] is not find(sink[shared])[0]:
            return False
        if list(map(find, source)) == list(map(find, sink)):
            return True  # One call read the tensor and used its value, as `full(shape, t)` does.
        ends = frozenset(map(find, absorbed))

        result, names = _Slot(True), frozenset[str]()
        for frame in reversed(source[shared + 1 :]):
            walk = self._walk(frame, result, names, ends)
            result, names = walk.returned, frozenset(walk.names - {*frame[0].co_varnames})

        walk = self._walk(source[shared], result, names, ends)
        reached = find(sink[shared])[1] in walk.reached
        for frame in sink[shared + 1 :]:
            arguments = _parameters(frame[0]) if reached else set()
            names = frozenset(walk.names - {*frame[0].co_varnames} | arguments)
            walk = self._walk(frame, _Slot(), names, ends)
            reached = find(frame)[1] in walk.reached
        return reached

    def _walk(
        self,
        frame: Site,
        result: _Slot,
        names: frozenset[str],
        ends: frozenset[tuple[Disassembly, int | None]],
    ) -> "_Walk":
        code, running = self._disassembler.find(frame)
        absorbed = frozenset(offset for other, offset in ends if other is code)
        key = code, running if result.derived else None, result, names, absorbed
        if key not in self._walks:
            self._walks[key] = _Walk(*key)
        return self._walks[key]


class _Walk:
    """One frame, run over values that are only "derived from the source" or not.

    `result` comes out of the instruction at `source`, and `names` are derived from the start.
    """

    def __init__(
        self,
        code: Disassembly,
        source: int | None,
        result: _Slot,
        names: frozenset[str],
        absorbed: frozenset[int | None],
    ) -> None:
        self.reached: set[int] = set()
        """The instructions that were given a derived value."""
        self.returned = _Slot()
        looped: dict[int, set[str]] = {}
        # A second sweep lets a value stored late in a loop be loaded early in it.
        for _ in range(2):
            self.names = set(names)
            self.stack: list[_Slot] = []
            targets: dict[int, list[_Slot]] = {}
            falls = True
            for instruction in code.instructions:
                offset, target = instruction.offset, instruction.target
                # On Python 3.10 the target of a SETUP_ opcode is a handler, not a branch.
                target = None if instruction.opname.startswith("SETUP_") else target
                self.names.update(looped.get(offset, ()))
                self._join(targets.pop(offset, None), falls)
                self._execute(instruction)
                if self._top().derived:
                    self.reached.add(offset)
                if offset == source or offset in absorbed:
                    self.stack[-1:] = [result if offset == source else _Slot()]
                if target is not None and target > offset:
                    targets[target] = _at_target(self.stack, instruction)
                elif target is not None:
                    looped.setdefault(target, set()).update(self.names)
                falls = not instruction.opname.startswith(_NO_FALL_THROUGH)

    def _join(self, jumped: list[_Slot] | None, falls: bool) -> None:
        if jumped is None:
            return
        # The paths share the bottom of the stack, where a comprehension keeps its list.
        shared = [a if a.derived else b for a, b in zip(self.stack, jumped, strict=False)]
        self.stack = shared + (self.stack if falls else jumped)[len(shared) :]

    def _execute(self, instruction: RawInstruction) -> None:
        opname, argval = instruction.opname, instruction.argval
        effect = instruction.stack_effect(jump=False)
        if opname.startswith((*_LOADS, *_STORES)):
            self._variables(opname, argval, effect)
        elif opname in ("LOAD_ATTR", "LOAD_METHOD"):
            self.stack += [self._attribute(self._pop(), argval)] * (effect + 1)
        elif opname == "STORE_ATTR":
            self._pop()
            self._keep(f".{argval}", self._pop())
        elif opname in ("STORE_SUBSCR", "STORE_SLICE"):
            value, container, *_ = self._take(-effect)
            self._keep(container.name, value)
        elif opname in ("RETURN_VALUE", "YIELD_VALUE"):
            self.returned = self._top() if self._top().derived else self.returned
            self._take(opname == "RETURN_VALUE")
        elif opname == "POP_TOP":
            self._keep(self._top().receiver, self._pop())
        elif opname.startswith(_DISCARDS):
            self._take(-effect)
        elif opname in _COLLECTS:
            added = any(slot.derived for slot in self._take(-effect))
            if added and argval <= len(self.stack):
                self.stack[-argval] = _Slot(True)
        elif opname in _SUBSCRIPTS or (opname == "BINARY_OP" and argval == _SUBSCRIPT_OP):
            # An index only chooses among values: no gradient could have got through it.
            container, *_ = self._take(1 - effect)
            self.stack.append(_Slot(container.derived, container.name))
        else:
            self._compute(opname, argval, effect)

    def _compute(self, opname: str, argval: int, effect: int) -> None:
        if opname == "BUILD_TUPLE":
            items = self._take(argval)
            self.stack.append(_Slot(any(item.derived for item in items), items=tuple(items)))
        elif opname == "UNPACK_SEQUENCE" and len(self._top().items) == argval:
            self.stack += reversed(self._pop().items)
        elif opname in ("SWAP", "ROT_TWO"):
            slots = self._take(argval or 2)
            self.stack += [slots[-1], *slots[1:-1], slots[0]]
        elif opname == "COPY":
            slots = self._take(argval)
            self.stack += [*slots, slots[0]]
        elif effect >= 0:
            self.stack += [_Slot(opname in _REPEATS and self._top().derived)] * effect
        else:
            slots = self._take(1 - effect)
            receiver = next((slot.receiver for slot in slots[:2] if slot.receiver), "")
            self.stack.append(_Slot(any(slot.derived for slot in slots), slots[0].name, receiver))

    def _variables(self, opname: str, argval: str | tuple[str, ...], effect: int) -> None:
        # Python 3.13 fuses two of these into one, such as STORE_FAST_LOAD_FAST.
        names = argval if isinstance(argval, tuple) else (argval,)
        for action, name in zip(re.findall("LOAD|STORE", opname), names, strict=True):
            if action == "LOAD":
                copies = effect if len(names) == 1 else 1
                self.stack += [_Slot(name in self.names, name)] * copies
            elif self._pop().derived:
                self.names.add(name)
            else:
                self.names.discard(name)

    def _attribute(self, owner: _Slot, name: str) -> _Slot:
        derived = (owner.derived and name not in _METADATA) or f".{name}" in self.names
        return _Slot(derived, f".{name}", owner.name if name in _MUTATORS else "")

    def _keep(self, name: str, value: _Slot) -> None:
        if name and value.derived:
            self.names.add(name)

    def _top(self) -> _Slot:
        return self.stack[-1] if self.stack else _Slot()

    def _pop(self) -> _Slot:
        return self.stack.pop() if self.stack else _Slot()

    def _take(self, count: int) -> list[_Slot]:
        return [self._pop() for _ in range(count)][::-1]


def _parameters(code: CodeType) -> set[str]:
    starred = (code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
    return set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]) - {"self"}


def _at_target(stack: list[_Slot], jump: RawInstruction) -> list[_Slot]:
    """The stack at a jump's target, given the stack when the jump is not taken."""
    change = jump.stack_effect(jump=True) - jump.stack_effect(jump=False)
    return stack[: max(len(stack) + change, 0)] + [_Slot()] * change
