"""The straight-line program that a recording writes down, and the guards that keep it true."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sot_notebook.engine.core.devices import Place as Device
from sot_notebook.engine.interpreter.primitives import MISSING
from sot_notebook.engine.translator.describe import describe, type_name
from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.engine.translator.variables import (
    Effect,
    Guard,
    Operation,
    Place,
    Stage,
    Variable,
)


class Kinds:
    """A set of exact types that never asks a metaclass for a hash."""

    def __init__(self, *kinds: type) -> None:
        self._kinds = {id(kind): kind for kind in kinds}

    def __contains__(self, kind: type) -> bool:
        return id(kind) in self._kinds

    def __iter__(self) -> Any:
        return iter(self._kinds.values())


SINGLETONS = Kinds(type(None), type(...), type(NotImplemented), type(MISSING))
NUMBERS = Kinds(int, float)
SCALARS = Kinds(*SINGLETONS, bool, int, float, complex, str, bytes, range, Device)
"""Immutable values that are guarded by equality and have no parts to guard."""
MAY_VARY = Kinds(int, float, str)

_LONGEST_LABEL = 100


@dataclass(slots=True)
class History:
    """What earlier recordings of the same function have learned. Values go by their labels."""

    varying: set[str] = field(default_factory=set)
    """Scalars and dimensions to treat as dynamic."""
    restless: set[str] = field(default_factory=set)
    """Values that have failed the guards of several entries at once."""
    recursive: set[object] = field(default_factory=set)
    """The programs whose calls to themselves are better left to Python."""


class Segment:
    """One recording, from where translation starts or resumes to the next break or return.

    It lists the values, guards, ops and side effects in the order in which the program met them.
    """

    def __init__(self, place: Callable[[], Place], history: History) -> None:
        self.place = place
        self.history = history
        self.lines: list[Variable | Guard | Effect | Operation] = []
        self.required: list[Variable] = []
        """Values that must be worked out on replay even if unused, because that can raise."""
        self._constants: dict[int, Variable] = {}
        self._temporaries = 0
        self._settled: set[tuple[int, int]] = set()

    # Values

    def constant(self, value: Any) -> Variable:
        variable = self._constants.get(id(value))
        if variable is None:
            variable = Variable(value, Stage.CONSTANT, "", (), describe(value))
            self._constants[id(value)] = variable
        return variable

    def derive(
        self,
        value: Any,
        template: str,
        *operands: Variable,
        label: str | None = None,
        stage: Stage = Stage.INPUT,
    ) -> Variable:
        """A value that replay gets from `template`, at `stage` or once its operands exist."""
        for operand in operands:
            if operand.stage > stage:
                stage = operand.stage
        if label is None:
            label = render_label(template, operands)
        if len(label) > _LONGEST_LABEL:
            label = self.temporary()
        variable = Variable(value, stage, template, operands, label)
        variable.dynamic = label in self.history.varying and type(value) in MAY_VARY
        self.lines.append(variable)
        return variable

    def fresh(self, value: Any, template: str, *operands: Variable) -> Variable:
        """An object that each replay makes anew."""
        for operand in operands:
            operand.stored = True
        return self.derive(value, template, *operands, label="", stage=Stage.COMMIT)

    def effect(self, targets: Iterable[Variable], template: str, *operands: Variable) -> Effect:
        effect = Effect(template, operands, tuple(targets))
        self.lines.append(effect)
        return effect

    def temporary(self) -> str:
        self._temporaries += 1
        return f"t{self._temporaries}"

    # Guards

    def guard(self, test: str, probe: str, expected: str, *operands: Variable) -> Guard:
        if any(operand.fresh for operand in operands):
            raise Break(Reason.UNMODELLED, f"the contents of a {type_name(operands[0].value)}")
        guard = Guard(test, probe, operands, expected, self.place())
        self.lines.append(guard)
        return guard

    def type_of(self, variable: Variable) -> type:
        kind = type(variable.value)
        if not variable.typed:
            if kind in SINGLETONS:
                self.pin(variable)
            else:
                operands = variable, self.constant(kind)
                guard = self.guard("type({0}) is {1}", "type({0})", describe(kind), *operands)
                guard.kind = "type"
                self._now_typed(variable)
        return kind

    def pin(self, variable: Variable) -> Any:
        """The object itself, which must be the same one on replay."""
        if not variable.known:
            self._absorb_type_guard(variable)
            value = self.constant(variable.value)
            guard = self.guard("{0} is {1}", "{0}", value.label, variable, value)
            if value.label == variable.label:
                guard.text = f"{value.label} is <{type_name(value.value)} {value.label}>"
            self._now_typed(variable)
            variable.known = True
        return variable.value

    def fix(self, variable: Variable) -> Any:
        """The value of a scalar, which must be an equal one of the same type on replay."""
        value, kind = variable.value, type(variable.value)
        if variable.known or kind is bool or kind in SINGLETONS:
            return self.pin(variable)
        # Equality would confuse 0.0 with -0.0, and never accept a NaN.
        exact = kind not in (complex, range) and not (
            kind is float and (not value or math.isnan(value))
        )
        test, expected = ("{0} == {1}", value) if exact else ("repr({0}) == {1}", repr(value))
        if self._absorb_type_guard(variable) or not variable.typed:
            test = f"type({{0}}) is {{2}} and {test}"
        operands = variable, self.constant(expected), self.constant(kind)
        guard = self.guard(test, "{0}", describe(value), *operands)
        guard.recorded = value
        if kind in MAY_VARY or kind is range:
            guard.kind = "scalar"
        self._now_typed(variable)
        variable.known = True
        return value

    def decide(self, condition: Variable) -> bool:
        """The value of a bool."""
        if not condition.known and condition.typed and condition.dynamic:
            test = "{0}" if condition.value else "not {0}"
            self.guard(test, "{0}", repr(condition.value), condition)
            condition.known = True
        return bool(self.pin(condition))

    def holds(self, outcome: bool, template: str, *operands: Variable) -> bool:
        """Guard that the condition `template` comes out as `outcome`, and return that."""
        test = template if outcome else _negate(template)
        self.guard(test, template, repr(outcome), *operands).protects = False
        return outcome

    def is_missing(self, variable: Variable) -> bool:
        return self.identical(variable, self.constant(MISSING))

    def identical(self, left: Variable, right: Variable) -> bool:
        same = left.value is right.value
        if left is right or left.fresh or right.fresh or (id(left), id(right)) in self._settled:
            return same
        if left.stage is Stage.CONSTANT:
            left, right = right, left
        if left.typed and right.typed and type(left.value) is not type(right.value):
            return False
        if right.stage is Stage.CONSTANT and _has_identity(right.value):
            if same or left.known:
                self.pin(left)
                return same
            if (id(left), id(right)) not in self._settled:
                guard = self.guard("{0} is not {1}", "{0}", f"not {right.label}", left, right)
                if type(right.value) in SINGLETONS:
                    left.loose_guards += (guard,)
                    guard.loose = right.value is MISSING
        elif left.stage is not Stage.CONSTANT:
            self.holds(same, "{0} is {1}", left, right)
        self._settled.add((id(left), id(right)))
        return same

    def _now_typed(self, variable: Variable) -> None:
        variable.typed = True
        for guard in variable.loose_guards:
            guard.needed = False

    def _absorb_type_guard(self, variable: Variable) -> bool:
        """Drop a type guard that nothing has relied on yet, for a stronger one to replace."""
        for line in reversed(self.lines[-8:]):
            if isinstance(line, Guard) and line.kind == "type" and line.operands[0] is variable:
                line.needed = False
                return True
            if variable in getattr(line, "operands", (variable,)):
                break
        return False

    def release(self) -> None:
        """Let go of the real values at once, so that the program's objects die on time."""
        for line in self.lines:
            if isinstance(line, Variable):
                line.value = None
        for constant in self._constants.values():
            constant.value = None


def guard_text(guard: Guard) -> str:
    return guard.text or render_label(guard.test, guard.operands)


def render_label(template: str, operands: Sequence[Variable]) -> str:
    """The template in the user's words. An operand that is itself a formula gets brackets."""
    bare = template == "{0}"
    return template.format(*(_bracketed(operand, bare) for operand in operands))


def _bracketed(operand: Variable, bare: bool) -> str:
    formula = operand.stage is not Stage.CONSTANT and operand.template.startswith("{0} ")
    return f"({operand.label})" if formula and " " in operand.label and not bare else operand.label


def _negate(template: str) -> str:
    for positive, negative in ((" is ", " is not "), (" in ", " not in ")):
        if positive in template:
            return template.replace(positive, negative)
    return f"not {template}"


def _has_identity(value: Any) -> bool:
    """Whether a value's identity matters. It does not for what `fix` guards by equality."""
    kind = type(value)
    return kind is bool or kind in SINGLETONS or kind not in SCALARS


def slots(count: int, first: int = 0) -> list[str]:
    """Template fields for `count` operands."""
    return [f"{{{index}}}" for index in range(first, first + count)]


def call_template(callee: str, first: int, count: int, keywords: Iterable[str] = ()) -> str:
    """`callee({first}, ..., name={n})`. The last of the `count` operands are the keywords."""
    fields, names = slots(count, first), list(keywords)
    for index, name in enumerate(names, count - len(names)):
        if not name.isidentifier():
            raise Break(Reason.UNMODELLED, f"the keyword {name!r}")
        fields[index] = f"{name}={fields[index]}"
    return f"{callee}({', '.join(fields)})"


def display_template(kind: type, count: int) -> str:
    """A list, tuple or dict display. A dict's operands alternate between keys and values."""
    fields = slots(count)
    if kind is dict:
        pairs = zip(fields[::2], fields[1::2], strict=True)
        return "{{" + ", ".join(f"{key}: {value}" for key, value in pairs) + "}}"
    inner = ", ".join(fields)
    return f"[{inner}]" if kind is list else f"({inner}{',' * (count == 1)})"
