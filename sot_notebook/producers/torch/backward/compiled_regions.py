"""Handles compiled code and fused layers, which act differently under a function mode."""

from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from threading import get_ident
from typing import Any

import torch

from sot_notebook.diagnosis.events import GraphNode, Tensor
from sot_notebook.diagnosis.ops import COMPILED_REGION
from sot_notebook.producers.autograd.attachment import Attachment
from sot_notebook.producers.autograd.forward import ForwardReporter
from sot_notebook.producers.autograd.reader import CallSite
from sot_notebook.producers.torch import FOLDER
from sot_notebook.producers.torch.backward.compiled_failures import WHOLE_GRAPH
from sot_notebook.producers.torch.backward.mode import FunctionMode, is_tracing
from sot_notebook.producers.torch.backward.reader import TorchReader
from sot_notebook.producers.torch.versions import keeps_result
from sot_notebook.support.frames import calling_frame
from sot_notebook.support.patches import Watching
from sot_notebook.support.weak import OwnReference

DYNAMO = "torch._dynamo"
BOUNDARY = f"{DYNAMO}.eval_frame:set_skip_guard_eval_unsafe"
"""The wrapper that `torch.compile` returns calls this on its way in and on its way out."""

FUSED_LAYERS = ("MultiheadAttention", "TransformerEncoderLayer", "TransformerEncoder")
"""In inference these have a fused form, with other rounding, that any function mode turns off."""


@dataclass(slots=True)
class OpenRegion:
    """A call of compiled code that has not returned."""

    frame: int
    """The id of the wrapper's frame."""
    site: CallSite
    nodes: list[GraphNode] = field(default_factory=list)
    """Those that have been made in it so far, the newest first."""
    outputs: deque[OwnReference[Tensor]] = field(default_factory=lambda: deque(maxlen=256))
    """The latest results of its graphs."""
    undo: ExitStack = field(default_factory=ExitStack)


class CompiledRegions:
    """Takes our function mode off for a compiled or fused call, and reports that as one op."""

    def __init__(
        self,
        attachment: Attachment,
        reader: TorchReader,
        forward: ForwardReporter,
        mode: FunctionMode,
    ) -> None:
        self._attachment = attachment
        self._reader = reader
        self._forward = forward
        self._mode = mode
        self._open: dict[int, OpenRegion] = {}

    @property
    def current(self) -> OpenRegion | None:
        """The outermost compiled call that is running in this thread."""
        return self._open.get(get_ident())

    def close(self) -> None:
        if (region := self._open.pop(get_ident(), None)) is not None:
            region.undo.close()

    def crossing(self, *args: object) -> Watching:
        """Runs as a compiled call starts and as it ends. Dynamo would guard on our mode."""
        yield
        frame, region = calling_frame(), self.current
        if frame.f_code.co_name != "compile_wrapper":
            return
        if region is None and self._mode.is_on() and not _forced_eager():
            self._forward.cannot_replay("compiled code is called")
            region = self._open[get_ident()] = OpenRegion(
                id(frame), self._reader.call_site(calling_frame(frame, FOLDER))
            )
            region.undo.enter_context(self._mode.switched(False))
            region.undo.enter_context(self._attachment.lifted())
        elif region is not None and region.frame == id(frame):
            self.close()
            call = frame.f_locals
            if is_tracing() or (keeps_result(frame) and "result" not in call):
                return
            # What the region's graphs made, and is still alive, stands in for a hidden result.
            result = call.get("result", [output() for output in region.outputs])
            self._report(region, [call["args"], call["kwargs"]], result)

    def backward_inside(self, roots: Sequence[Tensor]) -> None:
        """If a backward pass starts inside a compiled call, report what that has made so far."""
        if self.current is not None and not is_tracing():
            self._report(self.current, (), roots)

    def fused(self, layer: Any, *args: Any, **kwargs: Any) -> Watching:
        """Watches the `forward` of a layer that has a fused form."""
        if layer.training or is_tracing() or not self._mode.is_on():
            return
        parameters = [tensor for _, tensor in self._reader.parameters(layer)]
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in parameters):
            return
        with self._mode.switched(False):
            result, _ = yield
        site = self._reader.call_site(calling_frame())
        self._forward.opaque(type(layer).__name__, site, [args, kwargs, parameters], result)

    def _report(self, region: OpenRegion, given: object, result: object) -> None:
        for node in self._forward.region(region.site, given, result, region.nodes):
            if node.name == WHOLE_GRAPH:
                node.op, node.custom = COMPILED_REGION, False
            elif node.custom and node.stack is not region.site.stack:
                node.compiled = False  # It was applied uncompiled, and has its own line.
        region.nodes.clear()


def _forced_eager() -> bool:
    stance = getattr(torch._dynamo.eval_frame, "_stance", None)
    return getattr(stance, "stance", None) == "force_eager"
