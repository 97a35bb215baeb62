"""Getting attributes, with descriptors, hooks and `super()`."""

from __future__ import annotations

import functools
from collections import OrderedDict, defaultdict, deque, namedtuple
from types import (
    BuiltinFunctionType,
    CellType,
    ClassMethodDescriptorType,
    FunctionType,
    GeneratorType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import TYPE_CHECKING, Any, NamedTuple

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.interpreter import primitives
from sot_notebook.engine.interpreter.primitives import MISSING
from sot_notebook.engine.nn.containers import LayerDict, LayerList, ParameterList, Sequential
from sot_notebook.engine.translator import polyfills, runtime
from sot_notebook.engine.translator.describe import type_name
from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.engine.translator.records import DictRecord
from sot_notebook.engine.translator.rules import tensors
from sot_notebook.engine.translator.rules.data import concrete
from sot_notebook.engine.translator.rules.table import rule, unmodelled
from sot_notebook.engine.translator.segment import Kinds
from sot_notebook.engine.translator.variables import Stage, Variable

if TYPE_CHECKING:
    from sot_notebook.engine.translator.recorder import Recorder

_TupleGetter = type(vars(namedtuple("Pair", "first")).get("first"))
_SUPER_FIELDS = [vars(super)[name] for name in ("__thisclass__", "__self__", "__self_class__")]
_FROM_KEYS = vars(dict)["fromkeys"], vars(OrderedDict)["fromkeys"]
_CONTAINERS = LayerDict, LayerList, ParameterList, Sequential
FIELDS = Kinds(MemberDescriptorType, GetSetDescriptorType)
_METHODS = Kinds(FunctionType, MethodDescriptorType, WrapperDescriptorType)
# Types written in C whose attribute access is that of `object`.
ORDINARY = Kinds(
    object, list, dict, tuple, set, frozenset, str, bytes, int, float, complex, range, slice,
    BaseException, AttributeError, FunctionType, BuiltinFunctionType, GeneratorType, ModuleType,
    SimpleNamespace, functools.partial, property, CellType,
    OrderedDict, defaultdict, deque,
)  # fmt: skip
# Those of their computed attributes that only read a stored value.
_READABLE = frozenset(
    ("__name__", "__qualname__", "__module__", "__doc__", "__mro__", "__bases__", "__code__",
     "__defaults__", "__kwdefaults__", "real", "imag", "maxlen")
)  # fmt: skip
_WRITABLE = frozenset(("args", "__cause__", "__context__", "__traceback__", "cell_contents"))


class Pending(NamedTuple):
    """An attribute that Python code has to compute."""

    function: Variable
    args: tuple[Variable, ...]


Found = Variable | Pending | None


def name_of(rec: Recorder, name: Variable) -> str:
    if rec.type_of(name) is not str:
        raise Break(Reason.RAISES, "An attribute name that is not a string")
    return str(concrete(rec, name))


def slot_of(rec: Recorder, cls: type, name: str) -> Variable | type:
    """The C type whose special method of this name the class has, or else what it has instead."""
    method = rec.heap.class_attribute(cls, name)
    assert method is not None
    # The name differs in the idiom `__setattr__ = dict.__setitem__`.
    if type(method.value) is not WrapperDescriptorType or method.value.__name__ != name:
        return method
    return rec.pin(method).__objclass__  # type: ignore[no-any-return]


@rule(getattr)
def get_attribute(
    rec: Recorder, owner: Variable, name: Variable, default: Variable | None = None, /
) -> Any:
    text, kind = name_of(rec, name), rec.type_of(owner)
    is_plain_tensor = tensors.has_own(rec, kind, text, "__getattribute__")
    if is_plain_tensor and (known := tensors.attribute(rec, owner, text)):
        return known
    if kind is ModuleType and owner.stage is Stage.CONSTANT:
        return rec.constant(getattr(owner.value, text))  # Only a polyfill's globals are constants.
    found = _find(rec, owner, kind, text)
    if isinstance(found, Variable):
        return found
    hook = _hook(rec, owner, kind)
    if found is None and hook is None:
        if default is not None:
            return default
        if kind is ModuleType:
            rec.pin(owner)  # Its name is in the message.
        rec.fail(getattr, owner, name)
    if default is not None:
        return rec.invoke(polyfills.attribute_or, owner, name, default)
    if found is None:
        assert hook is not None
        return rec.invoke(hook.function, *hook.args, name)
    if hook is None or kind is ModuleType:
        return rec.invoke(found.function, *found.args)
    return rec.invoke(
        polyfills.get_or_ask_hook, hook.function, owner, name, found.function, *found.args
    )


@rule(hasattr)
def has_attribute(rec: Recorder, owner: Variable, name: Variable, /) -> Any:
    return rec.invoke(polyfills.has_attribute, owner, name)


@rule(object.__getattribute__)
def get_plainly(rec: Recorder, owner: Variable, name: Variable, /) -> Any:
    found = _find_ordinary(rec, owner, rec.type_of(owner), name_of(rec, name))
    if found is None:
        rec.fail(object.__getattribute__, owner, name)
    return found if isinstance(found, Variable) else rec.invoke(found.function, *found.args)


@rule(vars)
def get_namespace(rec: Recorder, owner: Variable, /) -> Any:
    if namespace_of(rec, owner) is None:
        raise unmodelled("vars() of a {}", owner)
    return get_attribute(rec, owner, rec.constant("__dict__"))


@rule(primitives.class_attribute)
def class_attribute(rec: Recorder, cls: Variable, name: Variable) -> Variable:
    return rec.heap.class_attribute(rec.pin(cls), name_of(rec, name)) or rec.constant(MISSING)


@rule(primitives.context_method)
def context_method(rec: Recorder, manager: Variable, name: Variable) -> Any:
    kind = rec.type_of(manager)
    found = {each: rec.heap.class_attribute(kind, each) for each in ("__enter__", "__exit__")}
    method = found[name.value]
    if method is None or not all(found.values()):
        raise Break(Reason.RAISES, f"Entering a {type_name(manager.value)}")
    bound = _bind(rec, method, manager, kind)
    if not isinstance(bound, Variable):
        raise unmodelled("a computed __enter__ or __exit__ of {}", manager)
    return bound


def _hook(rec: Recorder, owner: Variable, kind: type) -> Pending | None:
    namespace = namespace_of(rec, owner) if issubclass(kind, ModuleType) else None
    if namespace and (hook := namespace.get(rec.constant("__getattr__"))):
        return Pending(hook, ())
    hook = rec.heap.class_attribute(kind, "__getattr__")
    if hook is not None and rec.type_of(hook) not in _METHODS:
        raise unmodelled("the __getattr__ of {}", owner)
    return None if hook is None else Pending(hook, (owner,))


def _find(rec: Recorder, owner: Variable, kind: type, name: str) -> Found:
    getter = slot_of(rec, kind, "__getattribute__")
    if isinstance(getter, Variable):
        return Pending(getter, (owner, rec.constant(name)))
    if getter is type:
        return _find_on_class(rec, owner, kind, name)
    if getter is super and kind is super:
        return _find_on_super(rec, owner, name)
    if getter not in ORDINARY:
        if type(primitives.class_attribute(kind, name)) is MethodDescriptorType:
            raise Break(None)  # Calling it is the break to report.
        raise unmodelled(f"the attribute {name} of a {{}}", owner)
    return _find_ordinary(rec, owner, kind, name)


def _find_ordinary(rec: Recorder, owner: Variable, kind: type, name: str) -> Found:
    shared = rec.heap.class_attribute(kind, name)
    if shared is None or not is_data_descriptor(rec, shared):
        namespace = namespace_of(rec, owner)
        if namespace and (own := namespace.get(rec.constant(name))):
            if name == "_items" and issubclass(kind, _CONTAINERS):
                _name_items_after(rec, own, owner)
            return own
    return shared and _bind(rec, shared, owner, kind)


def _name_items_after(rec: Recorder, items: Variable, container: Variable) -> None:
    """The user wrote `blocks[0]`, and knows nothing of `blocks._items`."""
    record = rec.heap.dict_record if type(items.value) is dict else rec.heap.list_record
    record(items).label = container.label


def _find_on_class(rec: Recorder, owner: Variable, meta: type, name: str) -> Found:
    cls = rec.pin(owner)
    shared = rec.heap.class_attribute(meta, name)
    yields = shared is None or not is_data_descriptor(rec, shared)
    if yields and (own := rec.heap.class_attribute(cls, name)):
        return _bind(rec, own, None, cls)
    return shared and _bind(rec, shared, owner, meta)


def _find_on_super(rec: Recorder, proxy: Variable, name: str) -> Found:
    cls = proxy.value.__self_class__
    if cls is None:
        raise Break(Reason.UNMODELLED, "an unbound super()")
    if proxy.parts is None:  # It was made before the segment.
        after, receiver, start = map(rec.heap.fields(proxy).get, _SUPER_FIELDS)
        rec.pin(after)
        rec.pin(start)
        rec.segment.identical(receiver, start)
        proxy.parts = after, receiver
    after, receiver = proxy.parts
    found = rec.heap.class_attribute(cls, name, after.value)
    if found is None or name == "__class__":
        raise Break(Reason.UNMODELLED, f"super().{name}")
    return _bind(rec, found, None if receiver.value is cls else receiver, cls)


def is_data_descriptor(rec: Recorder, attribute: Variable) -> bool:
    kind = rec.type_of(attribute)
    return any(rec.heap.class_attribute(kind, name) for name in ("__set__", "__delete__"))


def namespace_of(rec: Recorder, owner: Variable) -> DictRecord | None:
    kind = rec.type_of(owner)
    descriptor = primitives.class_attribute(kind, "__dict__")
    if descriptor is MISSING:
        return None
    if type(descriptor) not in FIELDS or issubclass(kind, type):
        raise unmodelled("the __dict__ of a {}", owner)
    return rec.heap.namespace(owner, runtime.vars_of(owner.value))


def _bind(rec: Recorder, attribute: Variable, owner: Variable | None, cls: type) -> Found:
    """What a class's attribute gives for an instance or, if `owner` is None, for the class."""
    kind = rec.type_of(attribute)
    getter = rec.heap.class_attribute(kind, "__get__")
    if getter is None:
        return attribute
    if type(getter.value) is FunctionType:
        return Pending(getter, (attribute, owner or rec.constant(None), rec.constant(cls)))
    if kind is staticmethod or kind is classmethod:
        function = rec.heap.fields(attribute).get(vars(kind)["__func__"], attribute.label)
        if kind is staticmethod:
            return function
        if rec.type_of(function) is FunctionType:
            return _method(rec, function, rec.constant(cls))
    elif kind is ClassMethodDescriptorType:
        return _builtin_class_method(rec, attribute, cls)
    elif owner is None:
        if kind in _METHODS or kind in FIELDS or kind is property:
            return attribute
    elif kind in _METHODS:
        return _method(rec, attribute, owner)
    elif kind is property:
        return accessor_of(rec, attribute, "fget", owner)
    elif kind is _TupleGetter:
        return rec.heap.tuple_items(owner)[int(rec.pin(attribute).__reduce__()[1][0])]
    elif kind in FIELDS:
        return _read_field(rec, owner, rec.pin(attribute))
    raise unmodelled("a {} descriptor", attribute)


def _method(rec: Recorder, function: Variable, receiver: Variable) -> Variable:
    if receiver.value is None:
        raise unmodelled("a method of {}", receiver)
    real = function.value.__get__(receiver.value)
    method = rec.segment.derive(real, "{1}.__get__({0})", receiver, function, stage=Stage.COMMIT)
    method.parts = function, receiver
    return method


def _builtin_class_method(rec: Recorder, descriptor: Variable, cls: type) -> Variable:
    if rec.pin(descriptor) not in _FROM_KEYS:
        raise Break(None)  # Calling it is the break to report.
    real, owner = descriptor.value.__get__(None, cls), rec.constant(cls)
    method = rec.segment.derive(
        real, "{1}.__get__(None, {0})", owner, descriptor, stage=Stage.COMMIT
    )
    method.parts = rec.constant(polyfills.from_keys), owner
    return method


def accessor_of(rec: Recorder, attribute: Variable, name: str, *args: Variable) -> Pending:
    function = rec.heap.fields(attribute).get(vars(property)[name], attribute.label)
    if rec.type_of(function) is type(None):
        raise Break(Reason.RAISES, f"The property {attribute.label}")
    return Pending(function, args)


def _read_field(rec: Recorder, owner: Variable, descriptor: Any) -> Found:
    name = descriptor.__name__
    if descriptor is vars(object)["__class__"]:
        return rec.constant(type(owner.value))
    if name == "__dict__" and (namespace := namespace_of(rec, owner)):
        return namespace.variable
    computed = type(descriptor) is GetSetDescriptorType and name not in _READABLE | _WRITABLE
    if computed or issubclass(type(owner.value), Tensor):
        raise unmodelled(f"{{}}.{name}", owner)
    if type(owner.value) is slice and owner.parts is not None:
        return owner.parts[("start", "stop", "step").index(name)]
    value = rec.heap.fields(owner).get(descriptor)
    return None if rec.segment.is_missing(value) else value


@rule(super)
def new_super(rec: Recorder, after: Variable, receiver: Variable, /) -> Variable:
    cls, kind = rec.pin(after), rec.type_of(receiver)
    start = rec.pin(receiver) if issubclass(kind, type) else kind
    if not (issubclass(type(cls), type) and polyfills.is_subclass(start, cls)):
        raise unmodelled("this super() of a {}", receiver)
    proxy = rec.segment.fresh(super(cls, receiver.value), "super({0}, {1})", after, receiver)
    proxy.parts = after, receiver
    return proxy
