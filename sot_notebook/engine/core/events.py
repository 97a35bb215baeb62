"""Delivers the engine's events to whoever is watching. `observers.Observer` lists the events."""

from threading import get_ident
from typing import Protocol

from sot_notebook.engine.core.state import is_bookkeeping, state


class Listener(Protocol):
    """What delivery needs to know of an observer."""

    sees_derivatives: bool
    sees_bookkeeping: bool


installed: list[tuple[Listener, int | None]] = []
"""Each with the thread that it watches, or None for all. Test it before calling `notify`."""


def notify(event: str, *details: object) -> None:
    is_about_ops = event in ("op", "write", "cut")
    for observer, thread in tuple(installed):
        if is_about_ops:
            if state.deriving and not observer.sees_derivatives:
                continue
            if event != "cut" and not observer.sees_bookkeeping and is_bookkeeping():
                continue
        if state.notifying or (thread is not None and thread != get_ident()):
            continue
        amp, state.amp, state.notifying = state.amp, None, True
        try:
            getattr(observer, event)(*details)
        finally:
            state.notifying, state.amp = False, amp
