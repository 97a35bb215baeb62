"""What instructions do beyond the builtins and `operator`, as plain functions of real values.

A recorder has a rule for some of these and interprets the others. Where an error's wording varies
between Python versions, the function lets CPython itself fail.
"""

import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from types import CellType, FunctionType
from typing import Any, NoReturn

from sot_notebook.engine.interpreter.transparency import make_transparent

make_transparent(__file__)


class _Missing:
    def __repr__(self) -> str:
        return "MISSING"


MISSING: Any = _Missing()
"""CPython's NULL: an unbound local, an empty slot, the end of an iterator."""

_mro_of = type.__dict__["__mro__"].__get__
_namespace_of = type.__dict__["__dict__"].__get__

if sys.version_info >= (3, 11):
    _UNBOUND_LOCAL = "cannot access local variable {!r} where it is not associated with a value"
else:
    _UNBOUND_LOCAL = "local variable {!r} referenced before assignment"
_UNBOUND_FREE = _UNBOUND_LOCAL.replace("local", "free") + " in enclosing scope"


# Names and cells


def raise_unbound_local(name: str) -> NoReturn:
    raise UnboundLocalError(_UNBOUND_LOCAL.format(name))


def raise_undefined(name: str) -> NoReturn:
    raise NameError(f"name {name!r} is not defined", name=name)


def load_name(function: Any, name: str, *namespaces: dict[str, Any]) -> Any:
    for namespace in (*namespaces, function.__globals__, function.__builtins__):
        if name in namespace:
            return namespace[name]
    raise_undefined(name)


def globals_of(function: FunctionType) -> dict[str, Any]:
    return function.__globals__


def store_name(value: Any, namespace: dict[str, Any], name: str) -> None:
    namespace[name] = value


def delete_name(namespace: dict[str, Any], name: str) -> None:
    if name not in namespace:
        raise_undefined(name)
    del namespace[name]


def set_up_annotations(namespace: dict[str, Any]) -> None:
    if "__annotations__" not in namespace:
        namespace["__annotations__"] = {}


def make_cell(value: Any) -> CellType:
    return CellType() if value is MISSING else CellType(value)


def contents_of(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def load_cell(cell: CellType, name: str, free: bool) -> Any:
    value = contents_of(cell)
    if value is not MISSING:
        return value
    if free:
        raise NameError(_UNBOUND_FREE.format(name), name=name)
    raise_unbound_local(name)


def store_cell(value: Any, cell: CellType) -> None:
    cell.cell_contents = value


def delete_cell(cell: CellType, name: str, free: bool) -> None:
    load_cell(cell, name, free)
    del cell.cell_contents


def import_name(level: int, wanted: Any, function: Any, name: str) -> Any:
    return function.__builtins__["__import__"](name, function.__globals__, None, wanted, level)


def import_from(module: Any, name: str) -> Any:
    value = getattr(module, name, MISSING)
    return _import_from_slowly(module, name) if value is MISSING else value


def _import_from_slowly(module: Any, name: str) -> Any:
    """Let CPython find a submodule that is half imported, or word the ImportError."""
    scope = {"__builtins__": {"__import__": lambda *_: module}}
    exec(compile(f"from module import {name}", __file__, "exec"), scope)
    return scope[name]


# Building and unpacking


def build_tuple(*items: Any) -> tuple[Any, ...]:
    return items


def build_list(*items: Any) -> list[Any]:
    return list(items)


def build_set(*items: Any) -> set[Any]:
    return set(items)


def build_dict(*keys_and_values: Any) -> dict[Any, Any]:
    return dict(zip(keys_and_values[::2], keys_and_values[1::2], strict=True))


def build_keyed_dict(*values_then_keys: Any) -> dict[Any, Any]:
    return dict(zip(values_then_keys[-1], values_then_keys[:-1], strict=True))


def build_string(*parts: str) -> str:
    return "".join(parts)


def extend_list(target: list[Any], items: Iterable[Any]) -> None:
    target.extend([*items])


def update_dict(target: dict[Any, Any], extra: Mapping[Any, Any]) -> None:
    target.update({**extra})


def merge_keywords(target: dict[str, Any], extra: Any, callee: Any) -> None:
    """Add `**extra` to a call's keywords."""
    if hasattr(extra, "keys"):
        extra = {**extra}
        if target.keys().isdisjoint(extra):
            target.update(extra)
            return
    callee(**target, **extra)  # Fails before the call, in words that name the callee.


def unpack(items: Iterable[Any], before: int, after: int | None) -> tuple[Any, ...]:
    """The targets of `a, b = items` or, if `after` is a number, of `a, *rest, z = items`."""
    return _unpacker(before, after)(items)


@cache
def _unpacker(before: int, after: int | None) -> Callable[[Iterable[Any]], tuple[Any, ...]]:
    targets = [f"head{index}," for index in range(before)]
    if after is not None:
        targets += ["*rest,", *(f"tail{index}," for index in range(after))]
    pattern = "".join(targets)
    source = f"def unpack(items):\n [{pattern}] = items\n return ({pattern.replace('*', '')})"
    scope: dict[str, Any] = {}
    exec(compile(source, __file__, "exec"), scope)
    return scope["unpack"]  # type: ignore[no-any-return]


# Functions and classes

FUNCTION_PARTS = (
    (1, "__defaults__"), (2, "__kwdefaults__"), (4, "__annotations__"), (16, "__annotate__"),
    (8, "__closure__"),
)  # fmt: skip
"""MAKE_FUNCTION's flags, in the order that their values are pushed."""


def make_function(*operands: Any) -> FunctionType:
    """Operands: the parts that the flags announce, code, qualified name, flags, the maker."""
    *values, code, qualname, flags, enclosing = operands
    parts = dict(zip((name for flag, name in FUNCTION_PARTS if flags & flag), values, strict=True))
    function = FunctionType(code, enclosing.__globals__, closure=parts.pop("__closure__", None))
    function.__qualname__ = qualname or function.__qualname__
    if "__annotations__" in parts:
        parts["__annotations__"] = build_dict(*parts["__annotations__"])
    for name, value in parts.items():
        setattr(function, name, value)
    if "__annotate__" in parts:
        parts["__annotate__"].__qualname__ = f"{function.__qualname__}.__annotate__"
    return function


def class_attribute(cls: type, name: str, after: type | None = None) -> Any:
    """Look along the method resolution order without running a descriptor or a metaclass."""
    bases = _mro_of(cls)
    if after is not None:
        bases = bases[[base is after for base in bases].index(True) + 1 :]
    for base in bases:
        namespace = _namespace_of(base)
        if name in namespace:
            return namespace[name]
    return MISSING


def implicit_super(callee: Any, owner: CellType, first: Any, boxed: bool) -> Any:
    if callee is not super:
        return callee()
    instance = contents_of(first) if boxed else first
    if instance is MISSING:
        raise RuntimeError("super(): arg[0] deleted")
    cls = contents_of(owner)
    if cls is MISSING:
        raise RuntimeError("super(): empty __class__ cell")
    return super(cls, instance)


def context_method(manager: Any, name: str) -> Any:
    """The bound `__enter__` or `__exit__`."""
    cls = type(manager)
    if class_attribute(cls, "__enter__") is MISSING or class_attribute(cls, "__exit__") is MISSING:
        with manager:  # Fails before entering.
            pass
    method = class_attribute(cls, name)
    bind = class_attribute(type(method), "__get__")
    return method if bind is MISSING else bind(method, manager, cls)


def describe_exception(error: BaseException) -> tuple[Any, ...]:
    """The arguments of `__exit__`, last first."""
    return error.__traceback__, error, type(error)


# Generators


def delegate(value: Any, thrown: bool, receiver: Any) -> tuple[bool, Any]:
    """One exchange of a `yield from`: whether the receiver has finished, and what it gave."""
    if thrown and isinstance(value, GeneratorExit):
        if hasattr(receiver, "close"):
            receiver.close()
        raise value
    if thrown and not hasattr(receiver, "throw"):
        raise value
    try:
        if thrown:
            return False, receiver.throw(value)
        return False, next(receiver) if value is None else receiver.send(value)
    except StopIteration as stop:
        return True, stop.value
