"""Gives a warning of PyTorch's the line that it has when no frame of ours is in between."""

import warnings
from typing import Any

from sot_notebook.producers.torch.backward.reader import outside_mode
from sot_notebook.support.frames import calling_frame, is_own, running_frames
from sot_notebook.support.patches import Function

SHOW = "warnings:_showwarnmsg"
_REGISTRY = "__warningregistry__"


def relocating(show: Function) -> Function:
    """What takes the place of `SHOW`."""

    def relocated(shown: Any) -> None:
        place = shown.filename, shown.lineno
        frames = running_frames() if is_own(shown.filename) else ()
        ours = next((f for f in frames if (f.f_code.co_filename, f.f_lineno) == place), None)
        if ours is None:
            show(shown)
            return
        # Whether it was shown before is a matter for the caller's line.
        ours.f_globals.pop(_REGISTRY, None)
        caller = outside_mode(calling_frame(ours))
        names = caller.f_globals
        warnings.warn_explicit(
            shown.message,
            shown.category,
            caller.f_code.co_filename,
            caller.f_lineno,
            names.get("__name__", "<string>"),
            names.setdefault(_REGISTRY, {}),
        )

    return relocated
