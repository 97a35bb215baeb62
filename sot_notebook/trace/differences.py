"""Shows two long strings at the place where they differ."""

import itertools
import operator
from typing import Any

_SHOWN = 50
_LEAD_IN = 20


def differing_parts(old: Any, new: Any) -> tuple[str, str] | None:
    """Quote two long strings from just before their first difference.

    None unless they are strings, or bytes, whose beginnings would look the same.
    """
    if type(old) is not type(new) or not (type(old) is str or type(old) is bytes):
        return None
    same = sum(itertools.takewhile(bool, map(operator.eq, old, new)))
    if same < _SHOWN:
        return None
    start, end = same - _LEAD_IN, same - _LEAD_IN + _SHOWN
    first, second = (f"...{text[start:end]!r}{'...' * (len(text) > end)}" for text in (old, new))
    return first, second
