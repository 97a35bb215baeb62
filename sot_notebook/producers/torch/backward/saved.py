"""Reads what a PyTorch node saved for its derivative."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import torch

from sot_notebook.diagnosis.events import Tensor
from sot_notebook.producers.torch.backward import saved_copies
from sot_notebook.producers.torch.versions import SHOWS_SAVED_TENSORS

_RAW = "_raw_saved_"
_NAMES = {"self": "x", "other": "y", "result": "out", "tensors": "saved"}


def tensors(native: Any) -> dict[str, Tensor]:
    """The saved tensors that are still there, stale or not, without their history.

    Those that were packed by a hook are left out: unpacking one runs the user's code.
    """
    if not SHOWS_SAVED_TENSORS:
        return saved_copies.tensors(native)
    found = {}
    for name, slot in _slots(native):
        data = slot.data if slot.unpack_hook is None else None
        if data is not None:
            found[name] = data
    return found


def note_made(native: Any) -> None:
    """The node has just been made, which on some versions is the time to read what it saved."""
    if SHOWS_SAVED_TENSORS or not saved_copies.is_unhooked(native):
        return
    found: dict[str, Tensor] = {}
    for attribute in _attributes(native.__class__):
        with suppress(RuntimeError):  # An op in place may have overwritten its own input.
            found |= _named(attribute, _unpacked(native, attribute))
    saved_copies.keep(native, found)


def is_known(native: Any) -> bool:
    """Whether `tensors` can tell what the node saved."""
    return SHOWS_SAVED_TENSORS or saved_copies.were_kept(native)


def operands(native: Any) -> dict[str, Tensor | float]:
    """The tensors and the numbers that the derivative reads, the first input first."""
    found: dict[str, Tensor | float] = {}
    for number, name in (("self", "x"), ("exponent", "exponent"), ("other", "y")):
        if f"{_RAW}{number}" not in _attributes(native.__class__):
            value = getattr(native, f"_saved_{number}", None)
            if type(value) in (int, float):
                found[name] = float(value)  # type: ignore[arg-type]
    found |= tensors(native)
    return dict(sorted(found.items(), key=lambda item: item[0] != "x"))


def refused(native: Any, symptom: str) -> str | None:
    """The name of a saved tensor that PyTorch refuses to hand out, saying `symptom`."""
    for attribute in _attributes(native.__class__) if is_known(native) else ():
        try:
            slots = _listed(getattr(native, attribute))
            if all(getattr(slot, "unpack_hook", None) is None for slot in slots):
                _unpacked(native, attribute)
        except RuntimeError as refusal:
            if symptom in str(refusal):
                return _name(attribute)
    return None


def _slots(native: Any) -> Iterator[tuple[str, Any]]:
    for attribute in _attributes(native.__class__):
        try:
            slots = getattr(native, attribute)
        except RuntimeError:  # A list of tensors that was freed.
            continue
        yield from _named(attribute, slots).items()


def _named(attribute: str, held: Any) -> dict[str, Any]:
    name = _name(attribute)
    if type(held) is tuple:
        return {f"{name}[{n}]": item for n, item in enumerate(held) if item is not None}
    return {} if held is None else {name: held}


def _unpacked(native: Any, attribute: str) -> Any:
    custom = isinstance(native, torch.autograd.function.BackwardCFunction)
    return getattr(native, "saved_tensors" if custom else attribute.removeprefix("_raw"))


def _listed(slots: Any) -> tuple[Any, ...]:
    return slots if type(slots) is tuple else () if slots is None else (slots,)


def _name(attribute: str) -> str:
    name = attribute.removeprefix(_RAW)
    return _NAMES.get(name, name)


@lru_cache(maxsize=1024)
def _attributes(kind: type) -> tuple[str, ...]:
    return tuple(name for name in dir(kind) if name.startswith(_RAW))
