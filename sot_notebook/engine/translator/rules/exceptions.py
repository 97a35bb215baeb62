"""Making, chaining, matching and unwinding exceptions."""

from __future__ import annotations

import builtins
import sys
import types
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sot_notebook.engine.interpreter import raising, tracebacks
from sot_notebook.engine.translator.describe import describe
from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.engine.translator.rules.data import concrete
from sot_notebook.engine.translator.rules.table import family, rule
from sot_notebook.engine.translator.segment import call_template
from sot_notebook.engine.translator.variables import Variable

if TYPE_CHECKING:
    from sot_notebook.engine.translator.recorder import Recorder

ARGS = vars(BaseException)["args"]
_SUPPRESS = vars(BaseException)["__suppress_context__"]
_VALUE = vars(StopIteration)["value"]

_BUILTIN = [
    each
    for each in vars(builtins).values()
    if isinstance(each, type) and issubclass(each, BaseException)
]
# These keep their positional arguments in `args` and nowhere else, but for StopIteration.value.
_SIMPLE = [
    each
    for each in _BUILTIN
    if each.__basicsize__ == BaseException.__basicsize__
    or issubclass(each, AttributeError | NameError | StopIteration)
]


def _own(name: str) -> list[Any]:
    return [vars(cls)[name] for cls in _SIMPLE if name in vars(cls)]


def _keep_arguments(rec: Recorder, error: Variable, args: Sequence[Variable], kind: type) -> None:
    fields = rec.heap.exception(error).fields
    fields[ARGS] = rec.heap.new_tuple(args)
    if issubclass(kind, StopIteration):
        fields[_VALUE] = args[0] if args else rec.constant(None)


def _really(function: Any, *operands: Variable) -> Any:
    try:
        return function(*(operand.value for operand in operands))
    except Exception:
        raise Break(Reason.RAISES, f"{describe(function)}()") from None


@family(*_BUILTIN)
def new_exception(cls: type, rec: Recorder, /, *args: Variable) -> Variable:
    if cls not in _SIMPLE:
        for each in args:
            concrete(rec, each)
    template = call_template("{0}", 1, len(args))
    error = rec.segment.fresh(_really(cls, *args), template, rec.constant(cls), *args)
    if cls in _SIMPLE:
        _keep_arguments(rec, error, args, cls)
    return error


@family(*_own("__new__"))
def allocate(
    function: Any, rec: Recorder, cls: Variable, /, *args: Variable, **_: Variable
) -> Variable:
    rec.pin(cls)
    template = call_template("{0}", 1, len(args) + 1)
    error = rec.segment.fresh(
        _really(function, cls, *args), template, rec.constant(function), cls, *args
    )
    _keep_arguments(rec, error, args, BaseException)
    return error


@family(*_own("__init__"))
def initialize(function: Any, rec: Recorder, error: Variable, /, *args: Variable) -> Variable:
    record = rec.heap.exception(error)
    _really(function, error, *args)
    record.log_call(function, *args, key=ARGS)
    _keep_arguments(rec, error, args, function.__objclass__)
    return rec.constant(None)


@rule(vars(BaseException)["with_traceback"])
def with_traceback(rec: Recorder, error: Variable, traceback: Variable, /) -> Variable:
    if rec.type_of(traceback) not in (type(None), types.TracebackType):
        raise Break(Reason.RAISES, "with_traceback()")
    rec.heap.exception(error).set(raising.TRACEBACK, traceback)
    return error


@rule(raising.set_cause)
def set_cause(rec: Recorder, error: Variable, cause: Variable) -> Variable:
    record = rec.heap.exception(error)
    record.set(raising.CAUSE, cause)
    record.fields[_SUPPRESS] = rec.constant(True)
    return rec.constant(None)


@rule(raising.link_context)
def link_context(rec: Recorder, error: Variable) -> Variable:
    record, handled, identical = rec.heap.exception(error), rec.handled(), rec.segment.identical
    none = rec.constant(None)
    if error.fresh and not error.stored and raising.CONTEXT not in record.written:
        # Nothing is chained to it yet, so this holds whatever the caller is handling.
        record.set(raising.CONTEXT, handled)
    elif not identical(handled, none) and not identical(handled, error):
        links: list[Variable] = []
        link = handled
        while not identical(link, none) and not identical(link, error):
            if any(link.value is each.value for each in links):
                raise Break(Reason.UNMODELLED, "a loop of exception contexts")
            links.append(link)
            link = rec.heap.exception(link).get(raising.CONTEXT)
        if link.value is error.value:
            rec.heap.exception(links[-1]).set(raising.CONTEXT, none)
        record.set(raising.CONTEXT, handled)
    return none


@rule(raising.exception_matches)
def exception_matches(rec: Recorder, error: Variable, expected: Variable) -> Variable:
    rec.type_of(error)
    is_tuple = issubclass(type(expected.value), tuple)
    for cls in rec.heap.tuple_items(expected) if is_tuple else [expected]:
        rec.pin(cls)
    return rec.constant(rec.attempt(raising.exception_matches, error, expected))


@rule(sys.exc_info)
def exc_info(rec: Recorder) -> Variable:
    error = rec.handled()
    if rec.type_of(error) is type(None):
        return rec.constant((None, None, None))
    traceback = rec.heap.exception(error).get(raising.TRACEBACK)
    return rec.heap.new_tuple((rec.constant(type(error.value)), error, traceback))


if sys.version_info >= (3, 11):
    rule(sys.exception)(lambda rec: rec.handled())


@rule(tracebacks.add_entry)
def add_entry(rec: Recorder, error: Variable, *place: Variable) -> Variable:
    record = rec.heap.exception(error)
    real = tracebacks.add_entry(error.value, *(each.value for each in place))
    entry = rec.segment.fresh(real, "add_entry({0}, {1}, {2}, {3})", error, *place)
    record.log(raising.TRACEBACK, "{1}", entry)
    record.fields[raising.TRACEBACK] = entry
    return entry


@rule(tracebacks.keep_locals)
def keep_locals(rec: Recorder, *operands: Variable) -> Variable:
    tracebacks.keep_locals(*(each.value for each in operands))
    rec.segment.effect(operands[:1], call_template("keep_locals", 0, len(operands)), *operands)
    return rec.constant(None)
