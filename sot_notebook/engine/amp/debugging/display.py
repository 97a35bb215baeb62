"""Connects the engine to the views, on first use so that the engine needs no IPython."""

import sys
from typing import TYPE_CHECKING, Any

from sot_notebook.trace.log import PYTHON
from sot_notebook.trace.numerics import Numerics

if TYPE_CHECKING:
    from sot_notebook.results import Measurements


def record(title: str, **fields: Any) -> Numerics:
    return Numerics("engine", PYTHON, title, **fields)


def handle(run: Numerics | None = None) -> "Measurements":
    """What the user holds: it prints, displays in a notebook and saves."""
    from sot_notebook.results import Measurements

    return Measurements(run)


def show(measurements: "Measurements") -> None:
    if "IPython" in sys.modules:
        measurements._ipython_display_()
    else:
        print(measurements)
