"""Tells which framework some code uses, without importing one and without running user code."""

import gc
import importlib.util
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from types import CodeType, FunctionType, ModuleType
from typing import Any

from sot_notebook.producers.table import PRODUCERS
from sot_notebook.support.bytecode import read_instructions
from sot_notebook.trace.producer import ProducerName

_MAX_DEPTH = 5
_MAX_OBJECTS = 2_000
"""At each depth."""
_MAX_ITEMS = 32
"""Of each container."""

# These reach every variable of the session, whatever the code itself uses.
_UNINFORMATIVE = frozenset({"IPython", "ipykernel", "_pytest", "sot_notebook"})

_STARTS_THREAD = frozenset(
    {"Thread", "ThreadPool", "ThreadPoolExecutor", "run_in_executor", "to_thread"}
)


@dataclass(frozen=True, slots=True)
class Choice:
    producer: ProducerName
    settled: bool = True
    """False when nothing pointed to a framework, so that one imported later may take over."""
    others: tuple[ProducerName, ...] = ()
    """Frameworks that the code uses as well."""
    threads: bool = False
    """Whether the code names something that starts a thread."""


def choose(
    on: str | None,
    codes: Iterable[CodeType],
    namespace: Mapping[str, object],
    surroundings: Callable[[], Iterable[object]] = tuple,
) -> Choice:
    """The producer named by `on`, or else the framework that `codes` import or refer to.

    `surroundings` gives the other values in scope, which decide when the code itself does not.
    """
    codes = _with_nested(codes)
    threads = not all(_STARTS_THREAD.isdisjoint(code.co_names) for code in codes)
    if on is not None:
        return Choice(named(on), threads=threads)
    modules, names = _mentions(codes)
    if paddle_is_engine() or any("use_engine_as_paddle" in code.co_names for code in codes):
        modules = [re.sub(r"^paddle\b", PRODUCERS["engine"].module, name) for name in modules]
    votes = Counter(filter(None, map(_producer_of_module, modules)))
    votes += _nearest([*map(namespace.get, names), *map(sys.modules.get, modules)])
    if not votes and {"paddle", "torch"} & sys.modules.keys():
        votes = _nearest(list(surroundings()))
    if not votes:
        return Choice("engine", settled=False, threads=threads)
    first, *others = (producer for producer, _ in votes.most_common())
    return Choice(first, others=tuple(others), threads=threads)


def named(name: str) -> ProducerName:
    """Check a producer's name as the user gave it."""
    if name == "paddle" and paddle_is_engine():
        raise ValueError("cannot observe paddle: use_engine_as_paddle() has made it the engine")
    for producer in PRODUCERS.values():
        if producer.name == name:
            if producer.module not in sys.modules and not importlib.util.find_spec(producer.module):
                raise ValueError(f"cannot observe {name}: it is not installed")
            return producer.name
    raise ValueError(f"on must be one of {', '.join(PRODUCERS)}, not {name!r}")


def paddle_is_engine() -> bool:
    return "paddle" in sys.modules and _producer_of(sys.modules["paddle"]) == "engine"


def _with_nested(codes: Iterable[CodeType]) -> list[CodeType]:
    found = list(codes)
    for code in found:
        found += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return found


def _mentions(codes: Iterable[CodeType]) -> tuple[list[str], list[str]]:
    """The modules that the code imports, and the globals that it reads before it sets them."""
    modules: list[str] = []
    read_first: dict[str, bool] = {}
    for code in codes:
        package = ""
        for instruction in read_instructions(code):
            if instruction.opname == "IMPORT_NAME":
                modules.append(package := instruction.argval)
            elif instruction.opname == "IMPORT_FROM" and package == "sot_notebook":
                modules.append(f"{package}.{instruction.argval}")
            elif instruction.opname in ("LOAD_NAME", "LOAD_GLOBAL", "STORE_NAME"):
                read_first.setdefault(instruction.argval, instruction.opname != "STORE_NAME")
    return modules, [name for name, read in read_first.items() if read]


def _nearest(values: list[object]) -> Counter[ProducerName]:
    """Count the framework objects that the fewest references lead to from `values`."""
    seen: dict[int, object] = {}
    for _ in range(_MAX_DEPTH):
        fresh = {id(value): value for value in values if id(value) not in seen}
        seen |= fresh
        values = list(fresh.values())[:_MAX_OBJECTS]
        if votes := Counter(filter(None, map(_producer_of, values))):
            return votes
        values = [inner for value in values for inner in _referents(value)]
    return Counter()


def _producer_of(value: object) -> ProducerName | None:
    return next(filter(None, map(_producer_of_module, _homes(value))), None)


def _producer_of_module(name: str) -> ProducerName | None:
    found = (each.name for each in PRODUCERS.values() if f"{name}.".startswith(f"{each.module}."))
    return next(found, None)


def _homes(value: Any) -> list[str]:
    """The names of the modules that define a value, or its class and that class's bases."""
    kind = type(value)
    if kind is FunctionType:
        names = [value.__globals__.get("__name__")]
    elif issubclass(kind, ModuleType):
        names = [_slot(ModuleType, "__dict__", value).get("__name__")]
    else:
        bases = _slot(type, "__mro__", value if issubclass(kind, type) else kind)
        names = [_slot(type, "__module__", base) for base in bases]
    return [name for name in names if type(name) is str]


def _referents(value: Any) -> Iterator[object]:
    kind = type(value)
    package = next(iter(_homes(value)), "").partition(".")[0]
    if package in _UNINFORMATIVE:
        return
    if kind is FunctionType:
        yield from value.__closure__ or ()
        yield from map(value.__globals__.get, value.__code__.co_names)
    elif issubclass(kind, ModuleType):
        if package not in sys.stdlib_module_names:
            members = list(_slot(ModuleType, "__dict__", value).values())
            yield from (member for member in members if type(member) is ModuleType)
    elif issubclass(kind, type):
        if package not in sys.stdlib_module_names:
            yield from list(_slot(type, "__dict__", value).values())
    elif kind is list or kind is tuple or kind is dict:
        yield from list(islice(value.values() if kind is dict else value, _MAX_ITEMS))
    else:
        yield from gc.get_referents(value)[:_MAX_ITEMS]


def _slot(owner: type, name: str, value: object) -> Any:
    """Read a built-in attribute past any `__getattribute__`, property or metaclass."""
    return vars(owner)[name].__get__(value)
