"""What a check is: an object that listens to events and gives verdicts at the end."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.ops import OpKind
from sot_notebook.diagnosis.parameter_names import ParameterNames
from sot_notebook.diagnosis.tensor_reader import TensorReader
from sot_notebook.support.frames import RawStack
from sot_notebook.trace.backward import Kind
from sot_notebook.trace.location import Location
from sot_notebook.trace.stacks import resolve, user_line


@dataclass(frozen=True, slots=True)
class Verdict:
    """A check's conclusion. It becomes a `Finding`, whose fields of these names say more."""

    kind: Kind
    message: str
    stack: tuple[Location, ...]
    """The user's innermost line in it is the one blamed."""
    backward: events.PassRecord | None = None
    hint: str = ""
    phase: str = ""
    node_name: str = ""
    layer: str = ""
    write: Location | None = None
    freed: Location | None = None
    reached: tuple[str, ...] = ()
    node: events.GraphNode | None = None
    path: Sequence[events.GraphNode | None] = ()
    without_gradient: Iterable[events.GraphNode] = ()
    """Parameters to list in the report, although no pass got to them."""
    about: frozenset[events.GraphNode] = frozenset()
    explains: frozenset[events.GraphNode] = frozenset()
    """A warning is left out if earlier ones explain all the parameters that it is `about`."""
    pass_number: int | None = None
    """The pass that it names, if that was not observed in full."""
    in_compiled_code: bool = False
    """Whether `stack` ends at a call of compiled code, short of the line at fault."""
    passes_before: int | None = None
    """If it belongs to no backward pass: how many had started when it happened."""
    reached_summary: str = ""
    samples: tuple[int, ...] = ()


class Check:
    """Finds one kind of fault in one run. It hears the events whose methods it overrides."""

    is_about_whole_run: ClassVar[bool] = False
    """Whether its verdicts come last. Others are in the order of their passes."""

    explains_faults: ClassVar[bool] = True
    """Where no check does, a producer may leave out what only that needs: the gradients that each
    node sends, what it saved, and the writes of optimizers."""

    follows_ops = True
    """While no check sets this, a producer need report only where passes and optimizer steps
    start and end. It must not change during a pass."""
    follows_clearing = False
    """While no check that hears `GradientsCleared` sets this, a producer need not report it."""
    looks_for = ""
    """What a run with no verdict is free of, such as "NaN". Empty if it can claim nothing."""

    def __init__(self, reader: TensorReader, names: ParameterNames) -> None:
        self.reader = reader
        self.names = names

    def verdicts(self) -> Iterable[Verdict]:
        """What it found, once the run has ended."""
        return ()

    def notes(self) -> Iterable[str]:
        """Sentences on what it saw and did not blame."""
        return ()

    def gaps(self) -> Iterable[str]:
        """Sentences on what it could not see."""
        return ()

    def must_stop(self) -> bool:
        """Whether it has a verdict on a value that the next optimizer step would apply."""
        return False

    def forget(self) -> None:
        """Its verdicts have been shown and the program goes on: look for a first fault again.

        It drops those on single events, and keeps those about the whole run.
        """

    def tolerated_delay(self) -> float:
        """How many of the next backward passes this check can judge without their tensors.

        In a steady loop those passes are told late, several at once, and their optimizer steps
        only as `StepRepeated`. They are told before any later event but `BatchLoaded`.
        """
        return math.inf

    def needs_op(self, op: OpKind, inputs: Sequence[events.Tensor], output: events.Tensor) -> bool:
        """Whether `op_ran` must hear of this op, which made a node. Saying no saves time."""
        return True

    def needs_gradient(self, node: events.GraphNode) -> bool:
        """Whether `gradient_received` must hear of this node. Saying no saves time."""
        return True

    def op_ran(self, event: events.OpRan) -> None: ...
    def compiled_graph_ran(self, event: events.CompiledGraphRan) -> None: ...
    def tensor_created(self, event: events.TensorCreated) -> None: ...
    def graph_cut(self, event: events.GraphCut) -> None: ...
    def tensor_written(self, event: events.TensorWritten) -> None: ...
    def tensor_copied(self, event: events.TensorCopied) -> None: ...
    def batch_loaded(self, event: events.BatchLoaded) -> None: ...
    def step_threatened(self, event: events.StepThreatened) -> None: ...
    def tensor_frozen(self, event: events.TensorFrozen) -> None: ...
    def call_raised(self, event: events.CallRaised) -> None: ...
    def loss_scaled(self, event: events.LossScaled) -> None: ...
    def scaler_decided(self, event: events.ScalerDecided) -> None: ...
    def optimizer_stepped(self, event: events.OptimizerStepped) -> None: ...
    def step_repeated(self, event: events.StepRepeated) -> None: ...
    def parameter_made(self, event: events.ParameterMade) -> None: ...
    def optimizer_made(self, event: events.OptimizerMade) -> None: ...
    def gradients_cleared(self, event: events.GradientsCleared) -> None: ...
    def mode_changed(self, event: events.ModeChanged) -> None: ...
    def parameters_updated(self, event: events.ParametersUpdated) -> None: ...
    def backward_started(self, event: events.BackwardStarted) -> None: ...
    def gradient_received(self, event: events.GradientReceived) -> None: ...
    def nonfinite_received(self, event: events.NonFiniteReceived) -> None: ...
    def gradient_hooked(self, event: events.GradientHooked) -> None: ...
    def nonfinite_sent(self, event: events.NonFiniteSent) -> None: ...
    def nested_pass_ran(self, event: events.NestedPassRan) -> None: ...
    def backward_finished(self, event: events.BackwardFinished) -> None: ...
    def pass_measured(self, event: events.PassMeasured) -> None: ...


CheckFactory: TypeAlias = Callable[[TensorReader, ParameterNames], Check]
"""A class of check, or any function that makes one."""


def line_of(stack: RawStack | None) -> Location | None:
    """The user's innermost line in a stack."""
    return user_line(resolve(stack or []))


def place(stack: RawStack | None) -> str:
    """That line in words, for use inside a sentence."""
    return str(line_of(stack) or "a line that was not observed")


def sentence(text: str) -> str:
    """Give "an unidentified node" a capital. A name, such as add1GradNode, keeps its case."""
    return text[0].upper() + text[1:] if text.startswith("an ") else text
