"""A real value together with the way to get it again, and the guards on such values."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

if TYPE_CHECKING:
    from sot_notebook.engine.interpreter.bytecode import Instruction
    from sot_notebook.engine.interpreter.program import Program

Place: TypeAlias = "tuple[tuple[Program, Instruction], ...]"
"""The instructions in progress, outermost first, without transparent frames."""


class Stage(IntEnum):
    """When a replay has a value. A value may be made only from those of its stage or earlier."""

    CONSTANT = 0
    INPUT = 1
    """Read from the state before the segment, or worked out from that, while guards are checked."""
    COMPUTE = 2
    COMMIT = 3
    """Objects that the segment makes. No guard can look at these."""


class Variable:
    __slots__ = (
        "dynamic", "inline", "known", "label", "loose_guards", "operands", "parts", "stage",
        "stored", "template", "typed", "value",
    )  # fmt: skip

    def __init__(
        self, value: Any, stage: Stage, template: str, operands: tuple[Variable, ...], label: str
    ) -> None:
        self.value = value
        self.stage = stage
        self.template = template
        """The Python expression for it, with `{0}`, `{1}`... for its operands."""
        self.operands = operands
        self.label = label
        """What the user would call it."""
        self.typed = stage in (Stage.CONSTANT, Stage.COMMIT)
        """Whether its type is certain on replay."""
        self.known = stage is Stage.CONSTANT
        """Whether its value or identity is."""
        self.dynamic = False
        """Whether it is expected to vary, so that using it should not fix its value."""
        self.inline = False
        """Whether its expression is written out wherever it is used."""
        self.stored = False
        """Whether it was put into another object."""
        self.parts: tuple[Variable, ...] | None = None
        """What an immutable value is made of: a tuple's items, a method's function and self."""
        self.loose_guards: tuple[Guard, ...] = ()
        """Guards like `x is not None`, which a later guard on its type makes needless."""

    @property
    def fresh(self) -> bool:
        return self.stage is Stage.COMMIT


def real_value(value: Any) -> Any:
    """A machine's value as a real one, whether or not it is being recorded."""
    return value.value if type(value) is Variable else value


@dataclass(slots=True, eq=False)
class Guard:
    """A condition for replay. `test` and `probe` are templates over `operands`."""

    test: str
    probe: str
    """Gives the value to show as `actual` when the test fails."""
    operands: tuple[Variable, ...]
    expected: str
    place: Place
    kind: Literal["type", "scalar", "shape", "other"] = "other"
    recorded: Any = None
    """For a scalar or a shape, its value: a miss uses it to tell what should go dynamic."""
    protects: bool = True
    """Whether later reads of the first operand are unsafe once this has failed."""
    text: str = ""
    """How to show the test, if putting labels into it would read badly."""
    needed: bool = True
    loose: bool = False
    """Whether it only rules out MISSING, which is not worth a mention in a step."""

    @property
    def stage(self) -> Stage:
        return max(Stage.INPUT, *(operand.stage for operand in self.operands))


@dataclass(slots=True, eq=False)
class Effect:
    """A store that the commit repeats, unless all its targets are fresh and then dropped."""

    template: str
    operands: tuple[Variable, ...]
    targets: tuple[Variable, ...]
    text: str = ""
    """For a write that outlives the segment, what the stepper says of it."""


@dataclass(slots=True, eq=False)
class Operation:
    """A call in the graph."""

    name: str
    result: Variable
    place: Place
    summary: str | None
    """Like `float32[2, 3]`; None for what only switches a mode."""
    large: bool = False
