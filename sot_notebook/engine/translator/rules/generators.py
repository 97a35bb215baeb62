"""Generators that are made in the segment, and whose frames it can therefore resume itself."""

from __future__ import annotations

import sys
from types import GeneratorType
from typing import TYPE_CHECKING, Any

from sot_notebook.engine.interpreter import handoff
from sot_notebook.engine.interpreter.frame import Frame
from sot_notebook.engine.interpreter.generators import idle
from sot_notebook.engine.interpreter.machine import ENTERED, Raised
from sot_notebook.engine.translator import polyfills, runtime
from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.engine.translator.records import Record
from sot_notebook.engine.translator.rules.table import rule
from sot_notebook.engine.translator.variables import Variable

if TYPE_CHECKING:
    from sot_notebook.engine.translator.recorder import Recorder


class _Started(Record):
    """Marks a generator whose real object has been moved past its start."""


def new_generator(rec: Recorder, frame: Frame) -> Variable:
    real = runtime.make_generator(frame, frame.function.value)
    operands = rec.frames.variable(frame), frame.function
    generator = rec.segment.fresh(real, "make_generator({0}, {1})", *operands)
    rec.frames.add_generator(generator, frame)
    return generator


def _frame(rec: Recorder, generator: Variable) -> Frame:
    frame = rec.frames.frame_of(generator)
    if frame is None:
        raise Break(Reason.DATA, "generator")
    if frame.running:
        raise Break(Reason.RAISES, "Resuming a running generator")
    return frame


@rule(handoff.advance)
def advance(rec: Recorder, generator: Variable, value: Variable, thrown: Variable) -> Any:
    frame, is_thrown = _frame(rec, generator), rec.pin(thrown)
    if frame.finished:
        if is_thrown:
            raise Raised(value)
        return rec.constant((True, None))
    if rec.heap.find(generator, _Started) is None:
        if not is_thrown and rec.type_of(value) is not type(None):
            raise Break(Reason.RAISES, "Sending to a generator that has not started")
        rec.heap.record(generator, _Started)
        idle(generator.value)
        rec.segment.effect([generator], "idle({0})", generator)
    rec.vm.resume(frame, value, is_thrown)
    return ENTERED


@rule(GeneratorType.__next__)
def next_item(rec: Recorder, generator: Variable, /) -> Any:
    return rec.invoke(next, generator)


@rule(GeneratorType.send)
def send(rec: Recorder, generator: Variable, value: Variable, /) -> Any:
    _frame(rec, generator)
    return rec.invoke(polyfills.send, generator, value)


@rule(GeneratorType.close)
def close(rec: Recorder, generator: Variable, /) -> Any:
    _frame(rec, generator)
    return rec.invoke(polyfills.close, generator)


@rule(GeneratorType.throw)
def throw(rec: Recorder, generator: Variable, error: Variable, /, *more: Variable) -> Any:
    _frame(rec, generator)
    if not more and issubclass(rec.type_of(error), BaseException):
        return rec.invoke(polyfills.throw, generator, error)
    if (
        not more
        and issubclass(type(error.value), type)
        and issubclass(rec.pin(error), BaseException)
    ):
        return rec.invoke(polyfills.throw_new, generator, error)
    # `contextlib` passes a class, an instance and a traceback, until 3.12 deprecates that.
    if len(more) == 2 and sys.version_info < (3, 12) and rec.type_of(more[0]) is rec.pin(error):
        return rec.invoke(polyfills.throw, generator, *more)
    raise Break(Reason.UNMODELLED, "this form of throw()")
