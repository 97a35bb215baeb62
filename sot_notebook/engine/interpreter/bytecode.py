"""Decodes a code object into instructions that know their handlers and their stack depth."""

import dis
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any, Literal

from sot_notebook.support.bytecode import IS_KNOWN_PYTHON, exception_table, read_instructions

VERSION = sys.version_info[:2]
SUPPORTED = IS_KNOWN_PYTHON

ITERATOR_SLOTS = 2 if VERSION >= (3, 15) else 1
"""From 3.15 a loop's iterator has an index above it on the stack. Ours is always empty."""

_NO_FALL_THROUGH = frozenset(
    ("JUMP_ABSOLUTE", "JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT",
     "RAISE_VARARGS", "RERAISE", "RETURN_CONST", "RETURN_VALUE")
)  # fmt: skip
_PROLOGUE = frozenset(("COPY_FREE_VARS", "MAKE_CELL", "RESUME", "PUSH_EXC_INFO"))


@dataclass(frozen=True, slots=True)
class Block:
    """A row of the exception table (3.11+), or an entry of the block stack (3.10)."""

    kind: Literal["row", "try", "except"]
    """An `except` block catches nothing: leaving it ends the handling of an exception."""
    target: int
    depth: int
    pushes_offset: bool = False
    covers: tuple[int, int] | None = None


@dataclass(slots=True, eq=False)
class Instruction:
    offset: int
    opname: str
    arg: int
    argval: Any
    argrepr: str
    lineno: int
    """Its own line or, where the compiler gave it none, the line before."""
    has_line: bool
    span: tuple[int, int, int] | None
    """The last line, first column and end column of its sub-expression."""
    target: int | None
    previous: int | None = None
    """The offset of the instruction before, not counting EXTENDED_ARG."""
    next: "Instruction | None" = None
    blocks: tuple[Block, ...] = ()
    """Innermost last. On 3.10 too this depends only on the offset, so it is worked out once."""
    depth: int | None = None
    """The height of the value stack before it runs; None if nothing leads here."""
    starts_line: bool = False
    starts_loop: bool = False
    is_cleanup: bool = False
    """Whether it is in a block that the compiler added, to tidy up and pass an exception on."""
    stand_in: CodeType | None = None


def decode(code: CodeType) -> dict[int, Instruction]:
    """The instructions of `code` by offset, in order."""
    instructions = {instruction.offset: instruction for instruction in _read(code)}
    ordered = list(instructions.values())
    for before, instruction in zip(ordered, ordered[1:], strict=False):  # noqa: RUF007
        before.next = instruction
        instruction.previous = before.previous if before.opname == "EXTENDED_ARG" else before.offset
        instruction.starts_line = instruction.lineno != before.lineno
    rows = list(_rows(code, instructions))
    for row in rows:
        assert row.covers is not None
        for offset in range(*row.covers, 2):
            if offset in instructions:
                instructions[offset].blocks = (row,)
    _follow_flow(instructions, rows)
    _mark_loops(instructions)
    _mark_cleanup(instructions)
    return instructions


def is_delegating(instruction: Instruction) -> bool:
    """Whether this is where a `yield from` suspends."""
    after = instruction.next
    if instruction.opname == "YIELD_VALUE" and after is not None and after.opname == "RESUME":
        return after.arg & 3 == 2
    return instruction.opname == "YIELD_FROM"


def past_prologue(instruction: Instruction) -> Instruction:
    """The first instruction from this one on that is part of a function's or a handler's text.

    What comes before that has the line of a decorator, or of whatever the compiler put before it.
    """
    while instruction.next and instruction.opname in _PROLOGUE:
        instruction = instruction.next
    return instruction


def next_with_line(instruction: Instruction, instructions: dict[int, Instruction]) -> Instruction:
    """This instruction or, if the compiler gave it no line, the next to run that has one.

    The line before it in the code may be of a branch that was not taken.
    """
    following, seen = instruction, set()
    while not following.has_line and following.offset not in seen:
        seen.add(following.offset)
        if following.opname.startswith("JUMP") and following.target is not None:
            following = instructions[following.target]
        elif following.next is not None and following.opname not in _NO_FALL_THROUGH:
            following = following.next
    return following if following.has_line else instruction


def first_line(code: CodeType) -> int:
    """A cell's statement claims to start at line 1, which is the magic's."""
    lines = (line for _, _, line in code.co_lines() if line and line > 1)
    return next(lines, 1) if code.co_name == "<module>" else code.co_firstlineno


def _read(code: CodeType) -> Iterator[Instruction]:
    lineno = first_line(code)
    for raw in read_instructions(code):
        lineno, has_line = raw.lineno or lineno, bool(raw.lineno)
        yield Instruction(
            raw.offset,
            raw.opname,
            raw.arg or 0,
            raw.argval,
            raw.argrepr,
            lineno,
            has_line,
            raw.span,
            raw.target,
        )


def _rows(code: CodeType, instructions: dict[int, Instruction]) -> Iterator[Block]:
    for row in exception_table(code):
        # From 3.12 a row around each generator turns StopIteration into RuntimeError.
        # Whoever resumes the generator does that here, as on earlier versions.
        if instructions[row.target].argrepr != "INTRINSIC_STOPITERATION_ERROR":
            yield Block("row", row.target, row.depth, row.lasti, (row.start, row.end))


def _follow_flow(instructions: dict[int, Instruction], rows: list[Block]) -> None:
    """Fill in each instruction's depth and, on 3.10, block stack."""
    # A 3.10 generator starts with the first sent value on its stack.
    pending: list[tuple[int, int, tuple[Block, ...]]]
    pending = [(0, int(instructions[0].opname == "GEN_START"), ())]
    pending += [(row.target, row.depth + 1 + row.pushes_offset, ()) for row in rows]
    while pending:
        offset, depth, blocks = pending.pop()
        instruction = instructions[offset]
        if instruction.depth is not None:
            continue
        instruction.depth = depth
        if VERSION == (3, 10):
            instruction.blocks = blocks
        after, after_jump = _blocks_after(instruction, depth, blocks)
        if instruction.target is not None:
            pending.append((instruction.target, depth + _effect(instruction, True), after_jump))
        if instruction.next is not None and instruction.opname not in _NO_FALL_THROUGH:
            pending.append((instruction.next.offset, depth + _effect(instruction, False), after))


def _effect(instruction: Instruction, jump: bool) -> int:
    if instruction.opname == "RETURN_GENERATOR":
        return 1  # The first sent value, which `dis` leaves out before 3.13.
    opcode = dis.opmap[instruction.opname]
    arg = instruction.arg if opcode >= dis.HAVE_ARGUMENT or VERSION >= (3, 13) else None
    return dis.stack_effect(opcode, arg, jump=jump)


def _blocks_after(
    instruction: Instruction, depth: int, blocks: tuple[Block, ...]
) -> tuple[tuple[Block, ...], tuple[Block, ...]]:
    """3.10's block stack after the instruction falls through, and after it jumps."""
    if instruction.opname in ("SETUP_FINALLY", "SETUP_WITH"):
        assert instruction.target is not None
        protected = Block("try", instruction.target, depth)
        handling = Block("except", instruction.target, depth)
        return (*blocks, protected), (*blocks, handling)
    if instruction.opname in ("POP_BLOCK", "POP_EXCEPT"):
        blocks = blocks[:-1]
    return blocks, blocks


def _mark_loops(instructions: dict[int, Instruction]) -> None:
    """Handlers are laid out last and jump back too. A loop's jump is only reached through it."""
    for jump in instructions.values():
        if jump.target is not None and jump.target <= jump.offset:
            header = instructions[jump.target]
            if not header.starts_loop and header.opname not in ("SEND", "END_SEND"):
                header.starts_loop = jump.offset not in _reached_without(header, instructions)


def _mark_cleanup(instructions: dict[int, Instruction]) -> None:
    """A handler from the source opens with PUSH_EXC_INFO or, on 3.10, has a line."""
    for target in {block.target for each in instructions.values() for block in each.blocks}:
        first = instructions[target]
        is_written = first.has_line if VERSION == (3, 10) else first.opname == "PUSH_EXC_INFO"
        block: Instruction | None = None if is_written else first
        while block is not None:
            block.is_cleanup = True
            block = None if block.opname in _NO_FALL_THROUGH else block.next


def _reached_without(barrier: Instruction, instructions: dict[int, Instruction]) -> set[int]:
    reached, pending = set(), [0]
    while pending:
        instruction = instructions[pending.pop()]
        if instruction is barrier or instruction.offset in reached:
            continue
        reached.add(instruction.offset)
        pending += (block.target for block in instruction.blocks)
        if instruction.target is not None:
            pending.append(instruction.target)
        if instruction.next is not None and instruction.opname not in _NO_FALL_THROUGH:
            pending.append(instruction.next.offset)
    return reached
