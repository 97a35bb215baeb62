"""Builtins and protocols that call back into Python, written in Python so that they can be inlined.

A break may fall anywhere in one, after which it runs for real. So each must be right on its own.
"""

import operator
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from sot_notebook.engine.interpreter.generators import idle
from sot_notebook.engine.interpreter.handoff import advance
from sot_notebook.engine.interpreter.primitives import MISSING, class_attribute, unpack
from sot_notebook.engine.interpreter.transparency import make_transparent

make_transparent(__file__)

Function: TypeAlias = Callable[..., Any]
AnyGenerator: TypeAlias = Generator[Any, Any, Any]
NO_DEFAULT: Any = object()
_CLOSE_RETURNS = sys.version_info >= (3, 13)


# Objects


def construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    instance = cls.__new__(cls, *args, **kwargs)
    if is_subclass(type(instance), cls):
        result = type(instance).__init__(instance, *args, **kwargs)
        if result is not None:
            raise TypeError(f"__init__() should return None, not {type(result).__name__!r}")
    return instance


def is_subclass(cls: type, base: type) -> bool:
    return type.__subclasscheck__(base, cls)


def attribute_or(owner: Any, name: str, default: Any) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        return default


def has_attribute(owner: Any, name: str) -> bool:
    return getattr(owner, name, MISSING) is not MISSING


def get_or_ask_hook(hook: Function, owner: Any, name: str, getter: Function, *args: Any) -> Any:
    try:
        return getter(*args)
    except AttributeError:
        pass
    return hook(owner, name)


def call_for_effect(function: Function, *args: Any) -> None:
    function(*args)


def first_implemented(symbol: str, left: Any, right: Any, *methods: tuple[Function, bool]) -> Any:
    """Each method comes with whether it is the right operand's."""
    for method, reflected in methods:
        result = method(right, left) if reflected else method(left, right)
        if result is not NotImplemented:
            return result
    if symbol in ("==", "!="):
        return (left is right) == (symbol == "==")
    kinds = f"{type(left).__name__!r} and {type(right).__name__!r}"
    if symbol in ("<", "<=", ">", ">="):
        raise TypeError(f"{symbol!r} not supported between instances of {kinds}")
    raise TypeError(f"unsupported operand type(s) for {symbol}: {kinds}")


def not_equal(left: Any, right: Any) -> Any:
    """What `object.__ne__` does."""
    result = class_attribute(type(left), "__eq__")(left, right)
    return result if result is NotImplemented else not result


def checked_truth(method: Function, owner: Any) -> bool:
    result = method(owner)
    if type(result) is not bool:
        raise TypeError(f"__bool__ should return bool, returned {type(result).__name__}")
    return result


def checked_length(method: Function, owner: Any) -> int:
    length = operator.index(method(owner))
    if length < 0:
        raise ValueError("__len__() should return >= 0")
    return length


def checked_text(name: str, method: Function, *args: Any) -> str:
    text = method(*args)
    if not issubclass(type(text), str):
        raise TypeError(f"{name} returned non-string (type {type(text).__name__})")
    return text  # type: ignore[no-any-return]


def has_length(owner: Any) -> bool:
    return len(owner) > 0


def as_truth(method: Function, *args: Any) -> bool:
    return bool(method(*args))


# Generators


def _resume(generator: AnyGenerator, value: Any, thrown: bool) -> tuple[bool, Any]:
    try:
        return advance(generator, value, thrown)
    except StopIteration as stop:
        raise RuntimeError("generator raised StopIteration") from stop


def next_of_generator(generator: AnyGenerator, default: Any) -> Any:
    finished, value = _resume(generator, None, False)
    if not finished:
        return value
    if default is NO_DEFAULT:
        raise StopIteration() if value is None else StopIteration(value)
    return default


def send(generator: AnyGenerator, value: Any, thrown: bool = False) -> Any:
    finished, value = _resume(generator, value, thrown)
    if finished:
        raise StopIteration() if value is None else StopIteration(value)
    return value


def throw(generator: AnyGenerator, error: BaseException, traceback: Any = None) -> Any:
    if traceback is not None:
        error.__traceback__ = traceback
    return send(generator, error, True)


def throw_new(generator: AnyGenerator, cls: type[BaseException]) -> Any:
    return throw(generator, cls())


def close(generator: AnyGenerator) -> Any:
    try:
        finished, value = _resume(generator, GeneratorExit(), True)
    except GeneratorExit:
        return None
    if not finished:
        raise RuntimeError("generator ignored GeneratorExit")
    return value if _CLOSE_RETURNS else None


# Iterators. Those of `zip`, `map` and `filter` keep no state beyond the iterators inside them.


def next_or(step: Function, default: Any, *args: Any) -> Any:
    try:
        return step(*args)
    except StopIteration:
        if default is NO_DEFAULT:
            raise
        return default


def step_zip(*iterators: Iterator[Any]) -> tuple[Any, ...]:
    items = []
    for iterator in iterators:
        items.append(next(iterator))
    return tuple(items)


def step_map(function: Function, *iterators: Iterator[Any]) -> Any:
    return function(*step_zip(*iterators))


def step_filter(accepts: Function | None, iterator: Iterator[Any]) -> Any:
    while True:
        item = next(iterator)
        if item if accepts is None else accepts(item):
            return item


def step_enumerate(counter: Iterator[Any], generator: AnyGenerator) -> tuple[int, Any]:
    item = next(generator)
    return idle(counter)[0], item


def over_iterators(adapter: Function, first: int, last: int, /, *args: Any, **kwargs: Any) -> Any:
    iterators = [iter(iterable) for iterable in args[first:last]]
    return adapter(*args[:first], *iterators, *args[last:], **kwargs)


def drained(function: Function, index: int, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that would take all of `args[index]` before doing anything else."""
    items = [item for item in args[index]]  # noqa: C416
    return function(*args[:index], items, *args[index + 1 :], **kwargs)


def call_with_items(function: Function, items: Iterable[Any], /, **kwargs: Any) -> Any:
    return function(*list(items), **kwargs)


def extend(target: list[Any], items: Iterable[Any]) -> None:
    for item in items:
        list.append(target, item)


def extended(target: list[Any], items: Iterable[Any]) -> list[Any]:
    list.extend(target, items)
    return target


def make_default(mapping: Any, key: Any) -> Any:
    if mapping.default_factory is None:
        raise KeyError(key)
    value = mapping[key] = mapping.default_factory()
    return value


def reduce(function: Function, items: Iterable[Any], initial: Any = NO_DEFAULT, /) -> Any:
    for item in items:
        initial = item if initial is NO_DEFAULT else function(initial, item)
    if initial is NO_DEFAULT:
        raise TypeError("reduce() of empty iterable with no initial value")
    return initial


def from_keys(cls: Any, keys: Iterable[Any], value: Any = None, /) -> Any:
    mapping = cls()
    for key in keys:
        mapping[key] = value
    return mapping


def merged_into(target: dict[Any, Any], extra: dict[Any, Any]) -> dict[Any, Any]:
    target.update(extra)
    return target


def merged(first: dict[Any, Any], second: dict[Any, Any]) -> dict[Any, Any]:
    return merged_into(first.copy(), second)


def unpack_lazily(iterable: Iterable[Any], count: int) -> tuple[Any, ...]:
    items = []
    for item in iterable:
        items.append(item)
        if len(items) > count:
            raise ValueError(f"too many values to unpack (expected {count})")
    return unpack(items, count, None)


def any_of(items: Iterable[Any]) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def all_of(items: Iterable[Any]) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def contains(items: Iterable[Any], wanted: Any) -> bool:
    for item in items:  # noqa: SIM110
        if item is wanted or item == wanted:
            return True
    return False


def index_of(items: tuple[Any, ...], wanted: Any, first: int, kind: Any) -> Any:
    """`items` start at position `first` of a `kind`, a list or a tuple."""
    for position, item in enumerate(items, first):
        if item is wanted or item == wanted:
            return position
    return kind().index(wanted)  # Raises, in this Python's words.


def remove(items: list[Any], wanted: Any) -> None:
    for position, item in enumerate(list.copy(items)):
        if item is wanted or item == wanted:
            return list.__delitem__(items, position)
    return list.remove([], wanted)


def total(items: Iterable[Any], /, start: Any = 0) -> Any:
    """Leading numbers go to the real `sum`, which from 3.12 rounds better than a loop."""
    numbers: list[Any] | None = [] if type(start) in (int, float) else None
    for item in items:
        if numbers is not None:
            if type(item) in (int, float, bool):
                numbers.append(item)
                continue
            start, numbers = sum(numbers, start), None
        start = start + item
    return start if numbers is None else sum(numbers, start)


def extreme(
    builtin: Function, items: Iterable[Any], key: Function | None = None, default: Any = NO_DEFAULT
) -> Any:
    best = best_rank = MISSING
    for item in items:
        rank = item if key is None else key(item)
        if best is MISSING or (rank > best_rank if builtin is max else rank < best_rank):
            best, best_rank = item, rank
    if best is MISSING:
        return builtin(()) if default is NO_DEFAULT else default
    return best


def sorted_by(items: list[Any], key: Function, reverse: Any) -> list[Any]:
    return [items[index] for index in order_of([key(item) for item in items], reverse)]


def order_of(keys: Sequence[Any], reverse: bool) -> list[int]:
    return sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse)


def sort_in_place(items: list[Any], /, **options: Any) -> None:
    items[:] = sorted(items, **options)


def call_target(target: Function, /, *args: Any, **kwargs: Any) -> Any:
    return target(*args, **kwargs)
