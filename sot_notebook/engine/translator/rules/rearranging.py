"""The functions of `itertools` that only rearrange items.

Each runs twice: on the real iterables, and on their Variables.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

from sot_notebook.engine.translator import polyfills
from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.engine.translator.rules.data import concrete, items_of, iteration_break
from sot_notebook.engine.translator.rules.iteration import Cursor, is_iterator, new_cursor
from sot_notebook.engine.translator.rules.table import family, rule, unmodelled
from sot_notebook.engine.translator.segment import NUMBERS, Kinds
from sot_notebook.engine.translator.variables import Variable
from sot_notebook.support.frames import is_own

if TYPE_CHECKING:
    from sot_notebook.engine.translator.recorder import Recorder

_SEQUENCES = Kinds(list, tuple, range, str)
_ROWS = itertools.pairwise, itertools.zip_longest
_COMBINATORIC = (
    itertools.product,
    itertools.permutations,
    itertools.combinations,
    itertools.combinations_with_replacement,
)


@family(itertools.chain, itertools.islice, itertools.cycle, *_ROWS)
def lazy(function: Any, rec: Recorder, /, *args: Variable, **kwargs: Variable) -> Any:
    last = len(args) if function in (itertools.chain, itertools.zip_longest) else 1
    sources = args[:last]
    if not all(is_iterator(rec, each) for each in sources):
        if function is itertools.chain:
            _check_may_start_early(rec, sources)
        return rec.invoke(polyfills.over_iterators, function, 0, last, *args, **kwargs)
    inner = [_cursor_of(rec, each).items for each in sources]
    options = [concrete(rec, each) for each in args[last:]]
    fill = {"fillvalue": rec.constant(None)} if function is itertools.zip_longest else {}
    items = _shadow(function, *inner, *options, **fill | kwargs)
    rows = map(rec.heap.new_tuple, items) if function in _ROWS else items
    return new_cursor(rec, function, rows, args, kwargs)


@family(*_COMBINATORIC)
def combinatoric(function: Any, rec: Recorder, /, *args: Variable, **kwargs: Variable) -> Variable:
    last = len(args) if function is itertools.product else 1
    pools = [items_of(rec, each) for each in args[:last]]
    options = [concrete(rec, each) for each in args[last:]]
    named = {name: concrete(rec, each) for name, each in kwargs.items()}
    if not named.keys() <= {"r", "repeat"}:
        raise Break(Reason.UNMODELLED, f"this form of {function.__name__}()")
    rows = map(rec.heap.new_tuple, _shadow(function, *pools, *options, **named))
    return new_cursor(rec, function, rows, args, kwargs)


@rule(itertools.repeat)
def repeat(rec: Recorder, item: Variable, /, *times: Variable) -> Variable:
    items = _shadow(itertools.repeat, item, *(concrete(rec, each) for each in times))
    return new_cursor(rec, itertools.repeat, items, (item, *times), {})


@rule(itertools.count)
def count(rec: Recorder, /, *args: Variable, **kwargs: Variable) -> Variable:
    for each in (*args, *kwargs.values()):
        if rec.type_of(each) not in NUMBERS or each.dynamic:
            raise unmodelled("count() from a {} that varies", each)
    named = {name: concrete(rec, each) for name, each in kwargs.items()}
    numbers = _shadow(itertools.count, *(concrete(rec, each) for each in args), **named)
    return new_cursor(rec, itertools.count, map(rec.constant, numbers), args, kwargs)


def _shadow(function: Any, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
    try:
        return function(*args, **kwargs)  # type: ignore[no-any-return]
    except (TypeError, ValueError, OverflowError):
        raise Break(Reason.RAISES, f"{function.__name__}()") from None


def _cursor_of(rec: Recorder, iterator: Variable) -> Cursor:
    cursor = rec.heap.find(iterator, Cursor)
    if cursor is None:
        raise iteration_break(iterator.value)
    return cursor


def _check_may_start_early(rec: Recorder, sources: Sequence[Variable]) -> None:
    """`chain` asks for each iterator only on reaching it. Asking at once must come to the same."""
    for each in sources:
        kind = rec.type_of(each)
        if kind in _SEQUENCES or is_iterator(rec, each):
            continue
        method = rec.heap.class_attribute(kind, "__iter__")
        if method is None or not _is_engines(rec.pin(method)):
            raise unmodelled("chain() of a {}", each)


def _is_engines(method: Any) -> bool:
    return type(method) is FunctionType and is_own(method.__code__.co_filename)
