"""Whether the result of one instruction can become an operand of another.

A value that leaves as a NumPy array or a Python number cannot be tagged without changing the
program. So its way back into a tensor is found by following stores and loads in the bytecode.
Only the net stack effect of most opcodes is needed, and that is the same question on any Python.
"""

import ast
import dis
import linecache
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import CodeType

from sot_notebook.trace.stacks import Site

_LOADS = ("LOAD_FAST", "LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_CLOSURE")
_STORES = ("STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF")
_COLLECTS = ("LIST_APPEND", "SET_ADD", "MAP_ADD")
_REPEATS = ("FOR_ITER", "DUP_TOP", "UNPACK_SEQUENCE", "UNPACK_EX")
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


@dataclass(slots=True)
class _Walk:
    """One frame, run over values that are only "derived from the source" or not."""

    names: set[str]
    absorbed: Sequence[Site] = ()
    stack: list[_Slot] = field(default_factory=list)
    returned: _Slot = _Slot()

    def run(self, frame: Site, result: _Slot | None, sink: Site | None) -> bool:
        """Go through a frame's code in order, with `result` coming out of its running call.

        True if the instruction at `sink` gets a derived value.
        """
        code, source = _listing(*frame)
        goal = sink and _listing(*sink)[1]
        absorbed = {_listing(*site)[1] for site in self.absorbed if _same_frame(site[0], frame[0])}
        targets: dict[int, list[_Slot]] = {}
        reached = False
        loops = any(_jumps(i) and i.argval <= i.offset for i in code)
        # A second sweep lets a value stored late in a loop be loaded early in it.
        for _ in range(2 if loops else 1):
            self.stack, falls = [], True
            for instruction in code:
                self._join(targets.pop(instruction.offset, None), falls)
                self._execute(instruction)
                reached |= instruction.offset == goal and self._top().derived
                if instruction.offset in absorbed:
                    self.stack[-1:] = [_Slot()]
                if instruction.offset == source and result is not None and result.derived:
                    self.stack[-1:] = [result]
                if _jumps(instruction) and instruction.argval > instruction.offset:
                    targets[instruction.argval] = _at_target(self.stack, instruction)
                falls = not instruction.opname.startswith(_NO_FALL_THROUGH)
        return reached

    def _join(self, jumped: list[_Slot] | None, falls: bool) -> None:
        if jumped is None:
            return
        # The paths share the bottom of the stack, where a comprehension keeps its list.
        shared = [a if a.derived else b for a, b in zip(self.stack, jumped, strict=False)]
        self.stack = shared + (self.stack if falls else jumped)[len(shared) :]

    def _execute(self, instruction: dis.Instruction) -> None:
        opname, argval, effect = instruction.opname, instruction.argval, _effect(instruction)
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


def flows(source: Sequence[Site], sink: Sequence[Site], absorbed: Sequence[Site] = ()) -> bool:
    """Whether what `source` returned can be an operand of `sink`. Both are outermost first.

    The calls at `absorbed` are known to turn it into a tensor, which is followed by other means.
    """
    shared = 0
    while shared < min(len(source), len(sink)) - 1 and _same(source[shared], sink[shared]):
        shared += 1
    if not source or not sink or not _same_frame(source[shared][0], sink[shared][0]):
        return False

    result, names = _Slot(True), set[str]()
    for frame in reversed(source[shared + 1 :]):
        walk = _Walk(names, absorbed)
        walk.run(frame, result, None)
        result, names = walk.returned, walk.names - set(frame[0].co_varnames)

    walk = _Walk(names, absorbed)
    reached = walk.run(source[shared], result, sink[shared])
    for frame in sink[shared + 1 :]:
        arguments = _parameters(frame[0]) if reached else set()
        walk = _Walk(walk.names - set(frame[0].co_varnames) | arguments, absorbed)
        reached = walk.run(frame, None, frame)
    return reached


def _same(one: Site, other: Site) -> bool:
    return one[0] is other[0] and one[1] == other[1]


def _same_frame(one: CodeType, other: CodeType) -> bool:
    cell = one.co_name == other.co_name == "<module>" and one.co_filename == other.co_filename
    return one is other or cell


def _parameters(code: CodeType) -> set[str]:
    starred = (code.co_flags & 0b1100).bit_count()
    return set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]) - {"self"}


def _listing(code: CodeType, offset: int) -> tuple[list[dis.Instruction], int]:
    """The instructions of a frame, and the offset among them of the one that was running."""
    instructions = list(dis.get_instructions(code))
    running = next(
        instruction
        for instruction, following in zip(instructions, [*instructions[1:], None], strict=True)
        if instruction.opname != "PRECALL" and (following is None or following.offset > offset)
    )
    whole = _whole_cell(code) if code.co_name == "<module>" else None
    if whole is None:
        return instructions, running.offset
    lineno = _lines(code).get(running.offset)
    rank = _alike(code, running.opname, lineno).index(running.offset)
    twins = _alike(whole, running.opname, lineno)
    return list(dis.get_instructions(whole)), twins[min(rank, len(twins) - 1)] if twins else -1


def _whole_cell(code: CodeType) -> CodeType | None:
    """IPython compiles each statement of a cell apart, and keeps none. Compile them as one."""
    source = "".join(linecache.getlines(code.co_filename))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The user saw them when the cell was compiled.
            flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            whole: CodeType = compile(source, code.co_filename, "exec", flags, dont_inherit=True)
    except SyntaxError:
        return None
    return whole if source else None


def _lines(code: CodeType) -> dict[int, int | None]:
    return {at: lineno for start, end, lineno in code.co_lines() for at in range(start, end, 2)}


def _alike(code: CodeType, opname: str, lineno: int | None) -> list[int]:
    lines, instructions = _lines(code), dis.get_instructions(code)
    return [i.offset for i in instructions if (i.opname, lines.get(i.offset)) == (opname, lineno)]


def _jumps(instruction: dis.Instruction) -> bool:
    jump = instruction.opcode in dis.hasjrel or instruction.opcode in dis.hasjabs
    return jump and not instruction.opname.startswith("SETUP_")


def _effect(instruction: dis.Instruction, jump: bool = False) -> int:
    return dis.stack_effect(instruction.opcode, instruction.arg, jump=jump)


def _at_target(stack: list[_Slot], instruction: dis.Instruction) -> list[_Slot]:
    """The stack at a jump's target, given the stack when the jump is not taken."""
    change = _effect(instruction, jump=True) - _effect(instruction)
    return stack[: max(len(stack) + change, 0)] + [_Slot()] * change
