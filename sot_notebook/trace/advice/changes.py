"""Sorts a failed guard by the kind of value that changed. Every producer words guards alike."""

import re
from collections.abc import Iterable
from enum import Enum, auto

from sot_notebook.trace.translation import FailedGuard, Guard

_SIZE = re.compile(r"(.+)\.shape(?:\[(\d+)\])?")
_SIZE_LIST = re.compile(r"\[((?:\d+|\?|any|-1)(?:, (?:\d+|\?|any|-1))*)?\]")
_NUMBER = re.compile(r"-?(\d[\d.]*(e[+-]?\d+)?|inf|nan)")
_TEXT = re.compile(r"(another )?(\.\.\.)?b?['\"].*")
_KEYS = re.compile(r"list\(.*|.*\.keys\(.*")
_BOUNDS = ("at least ", "at most ", "above ", "below ", "not ", "such that ")
_SWITCHES = frozenset(("True", "False", "on", "off", "None"))


class Change(Enum):
    """What made a guard fail. Those that cost most when they recur come first."""

    LEARNING_RATE = auto()
    IDENTITY = auto()
    KEYS = auto()
    LENGTH = auto()
    STRING = auto()
    NUMBER = auto()
    SIZE = auto()
    SIZE_ONE = auto()
    """A size became 0 or 1."""
    RANK = auto()
    BRANCH = auto()
    """A dynamic number or size passed a bound."""
    DTYPE = auto()
    SETTING = auto()
    """A flag, a mode or a type, of which a program has few."""
    OTHER = auto()


HAS_FEW_VALUES = frozenset(
    (Change.SIZE_ONE, Change.RANK, Change.BRANCH, Change.DTYPE, Change.SETTING)
)


def classify(guard: FailedGuard) -> Change:
    subject, expected, actual = guard.subject, guard.expected, guard.actual
    if _SIZE.fullmatch(subject):
        return _size_change(guard)
    if subject.endswith("['lr']"):
        return Change.LEARNING_RATE
    if _KEYS.fullmatch(subject) or actual == "missing":
        return Change.KEYS
    if "_hooks" in subject:
        return Change.SETTING
    if subject.startswith("len("):
        return Change.LENGTH
    if _TEXT.fullmatch(actual):
        return Change.STRING
    if actual.startswith("another"):
        return Change.IDENTITY
    if subject.endswith(".dtype"):
        return Change.DTYPE
    if subject.startswith("type(") or not _SWITCHES.isdisjoint((expected, actual)):
        return Change.SETTING
    if _NUMBER.fullmatch(actual):
        return Change.BRANCH if expected.startswith(_BOUNDS) else Change.NUMBER
    return Change.IDENTITY if guard.expression.startswith(f"{subject} is ") else Change.OTHER


def is_fixed_again(guard: FailedGuard, new_guards: Iterable[Guard]) -> bool:
    """Whether the new cache entry, too, admits only one value of what changed."""
    change, texts = classify(guard), [each.expression for each in new_guards]
    if change in (Change.LEARNING_RATE, Change.NUMBER, Change.STRING):
        return any(re.search(rf"{re.escape(guard.subject)}\)? ==", text) for text in texts)
    size = _SIZE.fullmatch(guard.subject)
    if change is not Change.SIZE or size is None:
        return change not in HAS_FEW_VALUES
    tensor = size[1]
    about = [text for text in texts if text.startswith((f"{tensor} is ", f"{tensor}.shape == "))]
    lists = [_sizes(match) for text in about if (match := _SIZE_LIST.search(text, len(tensor)))]
    return any(
        any(f"{tensor}.shape[{axis}] == {new}" in text for text in texts)
        or any(sizes[axis : axis + 1] == [new] for sizes in lists)
        for axis, new in (_new_sizes(guard) or {}).items()
    )


def _size_change(guard: FailedGuard) -> Change:
    sizes = _new_sizes(guard)
    if sizes is None:
        return Change.RANK
    if set(sizes.values()) <= {"0", "1"}:
        return Change.SIZE_ONE
    return Change.BRANCH if guard.expected.startswith(_BOUNDS) else Change.SIZE


def _new_sizes(guard: FailedGuard) -> dict[int, str] | None:
    """By axis, the sizes that did not fit. None if the number of axes changed."""
    size = _SIZE.fullmatch(guard.subject)
    if size and size[2]:
        return {int(size[2]): guard.actual}
    old, new = (_sizes(_SIZE_LIST.fullmatch(text)) for text in (guard.expected, guard.actual))
    if len(old) != len(new):
        return None
    return {axis: now for axis, now in enumerate(new) if old[axis].isdigit() and old[axis] != now}


def _sizes(match: re.Match[str] | None) -> list[str]:
    return match[1].split(", ") if match and match[1] else []
