"""Puts the calls that PyTorch's function mode sees on the tape."""

from typing import Any

import torch

from sot_notebook.producers.autograd.arguments import OpCall, traits_of
from sot_notebook.producers.autograd.entries import Entry
from sot_notebook.producers.autograd.tape import Tape
from sot_notebook.producers.torch.backward.reader import OPS
from sot_notebook.support.patches import Function

TAPED_ATTRIBUTES = frozenset({"T", "mT", "H", "mH", "data", "real", "imag"})
_FLAGS = frozenset({"requires_grad_", "requires_grad", "detach_"})
"""These change a tensor, and not its values."""
_PURE_MODULES = ("_operator", "math", "builtins", "torch")


def begin(
    tape: Tape, name: str, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Entry | None:
    traits = traits_of(name, OPS)
    if name in _FLAGS:
        if args[0] not in tape:  # If it enters the step later, its flag is read then.
            return None
        traits = traits._replace(is_in_place=False)
    return tape.begin(OpCall(traits, function, args, kwargs), is_pure(function))


def end(tape: Tape, entry: Entry, name: str, args: tuple[Any, ...], result: Any) -> None:
    tape.end(entry, result)
    if name in _FLAGS:
        tape.add_leaf(args[0])
    # A mode below ours may have chosen the device, as `set_default_device` makes it do.
    is_on_device = entry.outputs and isinstance(result, torch.Tensor) and not result.is_cpu
    if is_on_device and not entry.inputs:
        entry.arguments.append(result.device)
        entry.keywords += ("device",)


def is_pure(function: object) -> bool:
    """Whether it is one of PyTorch's own ops, and none that waits for another process."""
    module = getattr(function, "__module__", "torch") or "torch"  # A tensor's methods have none.
    if module.startswith("torch._ops."):
        return module in ("torch._ops.aten", "torch._ops.prims")
    return module.partition(".")[0] in _PURE_MODULES and "distributed" not in module
