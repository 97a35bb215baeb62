"""Compares what a checkpointed function saves in the forward pass and when it is recomputed.

This is for `use_reentrant=False`, where PyTorch pairs the two runs' tensors by position alone.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile, zip_longest
from typing import Any

import torch
import torch.utils.checkpoint

from sot_notebook.diagnosis.events import Recomputation, SavedAt, Tensor
from sot_notebook.producers.autograd.attachment import Attachment
from sot_notebook.producers.torch.backward.mode import is_tracing
from sot_notebook.producers.torch.backward.reader import OPS, TorchReader
from sot_notebook.support.frames import calling_frame, traceback_frames
from sot_notebook.support.patches import Watching
from sot_notebook.support.weak import WeakIdentityMap
from sot_notebook.trace.stacks import line_number

_CAPABILITY = "Recomputed functions"
_MODULE = torch.utils.checkpoint


class Recomputations:
    """Keeps, for each live checkpoint, where each of its runs saved a tensor."""

    def __init__(self, attachment: Attachment, reader: TorchReader) -> None:
        self._attachment = attachment
        self._reader = reader
        self._forward: WeakIdentityMap[list[SavedAt]] = WeakIdentityMap()
        self._recomputed: WeakIdentityMap[list[SavedAt]] = WeakIdentityMap()
        self._pack = attachment.exempt(_pack)

    def attach(self) -> None:
        watch, module = self._attachment.watch, _MODULE.__name__
        watch(f"{module}:_checkpoint_hook.__init__", _CAPABILITY, self._starting)
        watch(f"{module}:_recomputation_hook.__init__", _CAPABILITY, self._recomputing)

    def behind(self, error: BaseException) -> Recomputation | None:
        """Where the two runs part, if that is what `error` complains of."""
        if not isinstance(error, _MODULE.CheckpointError):
            return None
        frames = (f for f in traceback_frames(error) if f.f_code.co_filename == _MODULE.__file__)
        for checkpoint in (value for frame in frames for value in frame.f_locals.values()):
            forward, again = self._forward.get(checkpoint), self._recomputed.get(checkpoint)
            if forward is not None and again is not None:
                return _first_difference(forward, again)
        return None

    def _starting(self, hooks: Any, checkpoint: object) -> Watching:
        yield
        self._record(hooks, checkpoint, self._forward)

    def _recomputing(self, hooks: Any, reference: Callable[[], object], *_: object) -> Watching:
        yield
        self._record(hooks, reference(), self._recomputed)

    def _record(self, hooks: Any, checkpoint: object, runs: WeakIdentityMap[list[SavedAt]]) -> None:
        if not is_tracing():
            saved = runs[checkpoint] = list[SavedAt]()
            attempt = self._attachment.attempt
            hooks.pack_hook = partial(self._pack, attempt, self._saving, saved, hooks.pack_hook)

    def _saving(self, saved: list[SavedAt], tensor: Tensor) -> None:
        site = self._reader.call_site(calling_frame())
        layout = ((), "nested") if tensor.is_nested else self._reader.layout(tensor)
        saved.append(SavedAt(site.stack, site.layer, layout))


def _pack(attempt: Any, note: Any, saved: list[SavedAt], pack: Any, tensor: Tensor) -> object:
    attempt(_CAPABILITY, note, saved, tensor)
    return pack(tensor)


def _first_difference(forward: Sequence[SavedAt], again: Sequence[SavedAt]) -> Recomputation | None:
    for position, (first, second) in enumerate(zip_longest(forward, again)):
        if first is None or second is None:
            return Recomputation(first, second)
        if _calls(first) == _calls(second):
            if first.layout != second.layout:
                return Recomputation(first, second)
        elif _calls(second) in map(_calls, forward[position:]):
            return Recomputation(first, None)
        else:
            return Recomputation(None, second)
    return None


def _calls(saved: SavedAt) -> list[tuple[int, int]]:
    """The calls inside the checkpoint, in a form that is the same with and without a mode.

    Under a function mode, one of PyTorch's functions calls itself again from another line.
    """
    inside = takewhile(lambda site: site[0].co_filename != _MODULE.__file__, saved.stack)
    calls = (
        (id(code), 0 if OPS.owns(code.co_filename) else line_number(code, offset))
        for code, offset in inside
        if not code.co_name.endswith(("torch_function", "torch_function__"))
    )
    return list(dict.fromkeys(calls))
