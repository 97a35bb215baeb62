"""Real generators around interpreted frames.

The machine resumes such a frame itself. Anyone else sees an ordinary generator, which runs the
frame only until it can be handed off to CPython.
"""

import threading
from collections.abc import Generator, Iterator
from typing import Any

from sot_notebook.engine.interpreter import handoff, tracebacks
from sot_notebook.engine.interpreter.bytecode import is_delegating
from sot_notebook.engine.interpreter.frame import Frame
from sot_notebook.engine.interpreter.machine import Machine, Semantics
from sot_notebook.engine.interpreter.raising import propagate


class _Idling(threading.local):
    on = False


_idling = _Idling()


def make_generator(frame: Frame, function: Any, direct: Semantics) -> Generator[Any, Any, Any]:
    generator: Any = _drive(frame, direct)
    generator.__name__, generator.__qualname__ = function.__name__, function.__qualname__
    return generator  # type: ignore[no-any-return]


def idle(iterator: Iterator[Any]) -> Any:
    """Advance one of these generators, or an `enumerate` of one, without running its frame.

    That keeps the real object in step when the machine has resumed the frame itself.
    """
    _idling.on = True
    try:
        return next(iterator)
    finally:
        _idling.on = False


def needs_closing(frame: Frame) -> bool:
    """Whether dropping the suspended generator would run any of its code."""
    if frame.finished:
        return False
    return bool(frame.instruction.blocks) or is_delegating(frame.instruction)


def _drive(frame: Frame, direct: Semantics) -> Generator[Any, Any, Any]:
    value: Any = None
    thrown = False
    try:
        while True:
            if _idling.on:
                _idling.on = False
            elif thrown and type(value) is GeneratorExit and not _can_catch(frame):
                raise value
            else:
                finished, value = _resume(frame, direct, value, thrown)
                if finished:
                    return value
            try:
                value, thrown = (yield value), False
            except BaseException as error:
                value, thrown = error, True
                tracebacks.drop_own_entries(error)
    except BaseException as error:
        value = None
        tracebacks.drop_own_entries(error)
        raise


def _can_catch(frame: Frame) -> bool:
    return frame.native is not None or needs_closing(frame)


def _resume(frame: Frame, direct: Semantics, value: Any, thrown: bool) -> tuple[bool, Any]:
    if frame.native is not None:
        return handoff.advance(frame.native, value, thrown)
    if frame.running:
        raise ValueError("generator already executing")
    if frame.finished:
        if thrown:
            propagate(value)
        return True, None
    vm = Machine(frame, direct)
    vm.frames.clear()
    vm.resume(frame, value, thrown)
    while vm.frames:
        if handoff.is_possible(frame):
            handoff.hand_off(vm)
        else:
            vm.step()
    if vm.failed:
        propagate(vm.outcome)
    return vm.outcome  # type: ignore[no-any-return]
