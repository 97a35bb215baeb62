"""Guard chains, and how they answered a call, in the same form for every framework."""

import ast
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

from sot_notebook.trace.differences import differing_parts
from sot_notebook.trace.location import Location
from sot_notebook.trace.translation import Attempt, FailedGuard, Guard

T = TypeVar("T")

_LAST_ACCESS = re.compile(r"(\.\w+|\[[^\[\]]*\])$")
_BOUNDS = (
    (">=", "<=", "at least"),
    ("<=", ">=", "at most"),
    (">", "<", "above"),
    ("<", ">", "below"),
    ("!=", "!=", "not"),
)


@dataclass(frozen=True, slots=True)
class Condition:
    """One guard of a framework."""

    key: str
    """The framework's own text for it."""
    text: str
    subject: str
    """The expression that it looks at, as the user would write it."""
    expected: str
    internal: bool = False
    """About the framework's own state, which a user seldom changes."""


class Difference(NamedTuple):
    """What a failed guard expected of its subject, and what it found."""

    subject: str
    expected: str
    actual: str


Answers: TypeAlias = dict[str, list[Difference] | None]
"""By `Condition.key`, for those that did not pass. `None` is for one that was not reached."""


class GuardChain:
    """An entry's guards. The internal ones, often thousands, are folded into the last."""

    def __init__(self, conditions: Iterable[tuple[Condition, Location | None]]) -> None:
        self.conditions: dict[str, Condition] = {}
        self._locations: dict[str, Location | None] = {}
        self._indexes: dict[str, int] = {}
        shown: dict[Guard, int] = {}
        for condition, location in conditions:
            self.conditions[condition.key] = condition
            self._locations[condition.key] = location
            if not condition.internal:
                guard = Guard(condition.text, location)
                self._indexes[condition.key] = shown.setdefault(guard, len(shown))
        guards = list(shown)
        if folded := len(self.conditions) - len(self._indexes):
            guards.append(Guard(f"the framework's own state is unchanged ({folded} checks)", None))
        self.guards = tuple(guards)

    def attempt(self, graph: int, answers: Answers) -> Attempt:
        failed, not_reached = [], []
        for key, mismatches in answers.items():
            index = self._indexes.get(key, len(self.guards) - 1)
            if mismatches is None and key in self._indexes:
                not_reached.append(index)
            failed += [(index, self._failure(key, mismatch)) for mismatch in mismatches or ()]
        in_order = sorted(dict.fromkeys(failed), key=lambda pair: pair[0])
        unanswered = set(not_reached) - {index for index, _ in failed}
        return Attempt(graph, tuple(in_order), tuple(sorted(unanswered)))

    def _failure(self, key: str, mismatch: Difference) -> FailedGuard:
        subject, expected, actual = mismatch
        if actual == expected:
            actual = f"another {actual}"
        text = self.conditions[key].text
        return FailedGuard(text, subject, expected, actual, self._locations[key])


def nearest(subject: str, known: Mapping[str, T]) -> T | None:
    """What is known of `subject`, or else of the value that it is a part of."""
    while subject not in known:
        subject, found = _LAST_ACCESS.subn("", subject)
        # Every attribute is a part of `self`, so its first use says nothing about them.
        if not found or subject == "self":
            return None
    return known[subject]


def requirement(text: str, subject: str) -> str:
    """What a guard that is not an equality wants of its subject, to follow "was"."""
    if text == f"not {subject}":
        return "empty"
    name = re.escape(subject)
    for symbol, mirrored, words in _BOUNDS:
        if match := re.fullmatch(rf"{name} {symbol} (-?\d+)|(-?\d+) {mirrored} {name}", text):
            return f"{words} {match[1] or match[2]}"
    return f"such that {text}"


def is_part(subject: str, whole: str) -> bool:
    return subject == whole or subject.startswith((f"{whole}.", f"{whole}["))


def where_strings_differ(literal: str, actual: object) -> tuple[str, str] | None:
    """For a guard on a long string, its `literal` and the `actual` one where they differ."""
    if type(actual) not in (str, bytes) or not literal.startswith(("'", '"', "b'", 'b"')):
        return None
    return differing_parts(ast.literal_eval(literal), actual)
