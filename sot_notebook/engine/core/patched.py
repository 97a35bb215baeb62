"""Keeps a list of the methods that a program has patched onto Tensor.

One cheap guard on that list then covers every method and operator that a graph could call.
"""

import sys
from typing import TYPE_CHECKING

from sot_notebook.support.frames import is_own

patched_methods: dict[str, object] = {}
"""By names like `Tensor.__add__`. None stands for a method of the engine's that was deleted."""

_originals: dict[str, object] = {}


class ListsPatches(type):
    """The metaclass of Tensor."""

    # A type checker would take these to mean that the class has every attribute.
    if not TYPE_CHECKING:

        def __setattr__(cls, name: str, value: object) -> None:
            before = vars(cls).get(name)
            super().__setattr__(name, value)
            _note_change(cls, name, before)

        def __delattr__(cls, name: str) -> None:
            before = vars(cls).get(name)
            super().__delattr__(name)
            _note_change(cls, name, before)


def _note_change(cls: type, name: str, before: object) -> None:
    by_engine = is_own(sys._getframe(2).f_code.co_filename)
    if by_engine or not cls.__module__.startswith("sot_notebook."):
        return
    key, now = f"{cls.__name__}.{name}", vars(cls).get(name)
    original = _originals.setdefault(key, before)
    if now is not original and (_is_behaviour(now) or _is_behaviour(original)):
        patched_methods[key] = now
    else:
        patched_methods.pop(key, None)


def _is_behaviour(attribute: object) -> bool:
    """Whether an attribute is a method or a descriptor.

    Plain data, such as a counter kept on the class, is guarded where it is read.
    """
    return callable(attribute) or hasattr(type(attribute), "__get__")
