"""The table of lowerings for the running Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from sot_notebook.engine.interpreter.actions import Action, nothing
from sot_notebook.engine.interpreter.bytecode import VERSION, Instruction

if TYPE_CHECKING:
    from sot_notebook.engine.interpreter.program import Program

Actions: TypeAlias = list[Action]
Lowering: TypeAlias = "Callable[[Instruction, Program], Actions]"
Version: TypeAlias = tuple[int, int]

LOWERINGS: dict[str, Lowering] = {}
REFUSED: dict[str, str] = {}
"""Opcode to the syntax that it comes from."""


class Refusal(Exception):
    """The code must run natively."""

    def __init__(self, kind: str, what: str, instruction: Instruction) -> None:
        self.kind = kind
        self.what = what
        self.instruction = instruction


def lowers(
    *opnames: str, since: Version = (3, 10), until: Version = (3, 99)
) -> Callable[[Lowering], Lowering]:
    """Register a lowering for the versions from `since` to `until`, both included."""

    def register(lowering: Lowering) -> Lowering:
        if since <= VERSION <= until:
            LOWERINGS.update(dict.fromkeys(opnames, lowering))
        return lowering

    return register


def always(
    opnames: str, *actions: Action, since: Version = (3, 10), until: Version = (3, 99)
) -> None:
    """Register opcodes whose actions do not depend on their argument."""
    lowers(*opnames.split(), since=since, until=until)(lambda instruction, program: list(actions))


def lower(instruction: Instruction, program: Program) -> Actions:
    """The actions of one instruction. There is at least one, so that each is a step."""
    name = instruction.opname
    if name not in LOWERINGS:
        raise Refusal("unsupported-syntax", REFUSED.get(name, f"the opcode {name}"), instruction)
    return LOWERINGS[name](instruction, program) or [nothing]
