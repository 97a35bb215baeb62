"""Reads what a PyTorch node saved for its derivative."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from sot_notebook.diagnosis.events import Tensor

_RAW = "_raw_saved_"
_NAMES = {"self": "x", "other": "y", "result": "out", "tensors": "saved"}


def tensors(native: Any) -> dict[str, Tensor]:
    """The saved tensors that are still there, stale or not, without their history.

    Those that were packed by a hook are left out: unpacking one runs the user's code.
    """
    found = {}
    for name, slot in _slots(native):
        data = slot.data if slot.unpack_hook is None else None
        if data is not None:
            found[name] = data
    return found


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
    for attribute in _attributes(native.__class__):
        try:
            slots = getattr(native, attribute)
            if all(slot.unpack_hook is None for slot in _listed(slots)):
                custom = attribute == f"{_RAW}tensors" and hasattr(native, "saved_tensors")
                getattr(native, "saved_tensors" if custom else attribute.removeprefix("_raw"))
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
        name = _name(attribute)
        if type(slots) is tuple:
            yield from ((f"{name}[{n}]", slot) for n, slot in enumerate(slots))
        elif slots is not None:
            yield name, slots


def _listed(slots: Any) -> tuple[Any, ...]:
    return slots if type(slots) is tuple else () if slots is None else (slots,)


def _name(attribute: str) -> str:
    name = attribute.removeprefix(_RAW)
    return _NAMES.get(name, name)


@lru_cache(maxsize=1024)
def _attributes(kind: type) -> tuple[str, ...]:
    return tuple(name for name in dir(kind) if name.startswith(_RAW))
