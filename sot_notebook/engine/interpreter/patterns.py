"""The primitives of the `match` statement."""

import sys
from typing import Any

from sot_notebook.engine.interpreter.primitives import MISSING
from sot_notebook.engine.interpreter.transparency import make_transparent

make_transparent(__file__)

_SEQUENCE_FLAG, _MAPPING_FLAG, _MATCH_SELF_FLAG = 1 << 5, 1 << 6, 1 << 22
_CLASS_WORD = "class" if sys.version_info >= (3, 12) else "type"


def is_sequence(subject: Any) -> bool:
    return bool(type(subject).__flags__ & _SEQUENCE_FLAG)


def is_mapping(subject: Any) -> bool:
    return bool(type(subject).__flags__ & _MAPPING_FLAG)


def matches_itself(cls: type) -> bool:
    return bool(cls.__flags__ & _MATCH_SELF_FLAG)


def match_keys(subject: Any, keys: tuple[Any, ...]) -> tuple[Any, ...] | None:
    values: list[Any] = []
    for key in keys:
        if key in keys[: len(values)]:
            raise ValueError(f"mapping pattern checks duplicate key ({key!r})")
        value = subject.get(key, MISSING)
        if value is MISSING:
            return None
        values.append(value)
    return tuple(values)


def without_keys(subject: Any, keys: tuple[Any, ...]) -> dict[Any, Any]:
    rest = {**subject}
    for key in keys:
        del rest[key]
    return rest


def match_class(
    subject: Any, cls: Any, keywords: tuple[str, ...], positional: int
) -> tuple[Any, ...] | None:
    if not isinstance(cls, type):
        raise TypeError(f"called match pattern must be a {_CLASS_WORD}")
    if not isinstance(subject, cls):
        return None
    values, seen = [], []
    for name in _positional_names(cls, positional) + keywords:
        if name in seen:
            raise TypeError(f"{cls.__name__}() got multiple sub-patterns for attribute {name!r}")
        seen.append(name)
        value = subject if name is ... else getattr(subject, name, MISSING)
        if value is MISSING:
            return None
        values.append(value)
    return tuple(values)


def _positional_names(cls: type, count: int) -> tuple[Any, ...]:
    """The attributes that positional sub-patterns match; `...` is the subject itself."""
    if not count:
        return ()
    names = getattr(cls, "__match_args__", MISSING)
    if names is MISSING:
        names = (...,) if matches_itself(cls) else ()
    if type(names) is not tuple:
        kind = type(names).__name__
        raise TypeError(f"{cls.__name__}.__match_args__ must be a tuple (got {kind})")
    if count > len(names):
        raise TypeError(
            f"{cls.__name__}() accepts {len(names)} positional sub-pattern"
            f"{'' if len(names) == 1 else 's'} ({count} given)"
        )
    return names[:count]
