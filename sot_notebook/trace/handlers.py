"""Tells the handlers that a programmer wrote from the clean-up code that Python's compiler adds."""

from collections.abc import Iterable
from dataclasses import replace

from sot_notebook.trace.translation import Handler


def through_cleanup(handlers: Iterable[Handler]) -> tuple[Handler, ...]:
    """Join each clean-up block, which has no line, to the handler that it passes the exception to.

    `handlers` come innermost first, and the result has the innermost last, as a step does.
    """
    joined: list[Handler] = []
    entrance: Handler | None = None
    for handler in handlers:
        if handler.lineno is None:
            entrance = entrance or replace(handler, cleanup=True)
        else:
            joined.append(replace(entrance, lineno=handler.lineno) if entrance else handler)
            entrance = None
    if entrance and not joined:
        joined.append(entrance)
    return tuple(reversed(joined))
