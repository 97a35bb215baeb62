"""The places where non-finite values begin, and which elements of a tensor owe to which."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from sot_notebook.diagnosis.events import Array, GradNode
from sot_notebook.support.frames import RawStack

Mask: TypeAlias = NDArray[np.bool_]

Kind: TypeAlias = Literal["made", "unmasked", "mask", "data", "written", "earlier"]
"""How a value began.

made: an op computed it from finite values. unmasked: an op did harm with a value that was given
to it on purpose. mask: the user asked for an infinity. data: it came in with the user's numbers.
written: an in-place write left it. earlier: it was there before the run.
"""

_clock = itertools.count()


@dataclass(frozen=True, slots=True)
class Sample:
    """The non-finite elements that one step is answerable for, and the first of them."""

    value: float
    count: int
    size: int
    index: tuple[int, ...]
    dtype: str
    inputs: dict[str, float] = field(default_factory=dict)
    """The step's operands at that element, where the step is elementwise."""
    gradient: float | None = None
    """The gradient that came in at that element, likewise."""

    @property
    def word(self) -> str:
        return "NaN" if math.isnan(self.value) else "Inf" if self.value > 0 else "-Inf"


@dataclass(slots=True, eq=False)
class Origin:
    """One step that brought non-finite elements into being. Most do no harm and are forgotten."""

    kind: Kind
    phase: str
    op: str
    stack: RawStack
    node: GradNode | None
    sample: Sample
    hint: str = ""
    cause: "Origin | None" = None
    """The mask or data that the step tripped over, or the op inside a hook."""
    deliberate: bool = False
    """Whether these are still the infinities that the user asked for."""
    singular: bool = False
    """Whether the op has no finite value there in any precision, at any loss scale."""
    discarded: bool = False
    """Whether the forward pass dropped the value, and it came back as zero times itself."""
    parameter: GradNode | None = None
    """The parameter in which the value was found, if no observed op put it there."""
    suspects: tuple[GradNode, ...] = ()
    """Where the producer saw only a sum of gradients: the nodes that may have sent the value."""
    mingled: bool = False
    """Whether it met another origin in a step that may have let only one of them through."""
    order: int = field(default_factory=lambda: next(_clock))


Taints: TypeAlias = dict[Origin, Mask]
"""For each origin, the elements of one tensor that are non-finite because of it."""


@dataclass(frozen=True, slots=True)
class Operand:
    name: str
    values: Array
    taints: Taints = field(default_factory=dict)
    known: bool = True
    """False when `values` only stands in for values that were overwritten."""


def nonfinite(values: Array) -> Mask:
    return np.asarray(~np.isfinite(values))


def covered(masks: Iterable[Mask], shape: tuple[int, ...]) -> Mask:
    union = np.zeros(shape, bool)
    for mask in masks:
        union |= mask
    return union


def add_taint(taints: Taints, origin: Origin, mask: Mask) -> None:
    if mask.any():
        taints[origin] = np.asarray(taints[origin] | mask if origin in taints else mask)


def mingle(taints: Taints) -> None:
    """Mark the origins that share elements only because nothing shows whose those are."""
    for (one, mask), (other, others) in itertools.combinations(taints.items(), 2):
        if (mask & others).any():
            one.mingled = other.mingled = True


def earliest(taints: Taints, limit: int = 8) -> Taints:
    """Bounds the record of a value that is fed back into itself, step after step."""
    return {origin: taints[origin] for origin in sorted(taints, key=_priority)[:limit]}


def _priority(origin: Origin) -> tuple[bool, int]:
    return origin.deliberate, origin.order


def first_index(mask: Mask) -> tuple[int, ...]:
    return tuple(int(i) for i in np.unravel_index(int(np.argmax(mask)), mask.shape))


def sample_of(values: Array, mask: Mask, dtype: str) -> Sample:
    index = first_index(mask)
    return Sample(float(values[index]), int(mask.sum()), mask.size, index, dtype)


def looks_like_mask(values: Array) -> bool:
    """Infinities of one sign among at most one finite value: nothing that was measured."""
    finite = np.isfinite(values)
    infinite, rest = values[~finite], values[finite]
    return bool((infinite == infinite[0]).all() and (rest == rest[:1]).all())
