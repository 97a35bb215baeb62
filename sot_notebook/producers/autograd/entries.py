"""What a tape is made of: an entry for each call, and a slot for each tensor."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from sot_notebook.diagnosis.events import Tensor
from sot_notebook.producers.autograd.arguments import FunctionTraits
from sot_notebook.producers.autograd.reader import CallSite
from sot_notebook.support.frames import RawStack
from sot_notebook.support.patches import Function

PLAIN = frozenset({int, float, bool, complex, str, type(None), type(...), range})
"""The types of argument that an entry keeps as they are."""
_RANDOM = re.compile(
    "rand|dropout|normal|uniform|gauss|bernoulli|nomial|poisson|gamma|dirichlet|exponential|"
    "geometric|cauchy|gumbel|rrelu|attention|attn|rnn|lstm|gru|fractional|shuffle|sample"
)


@dataclass(slots=True, eq=False)
class Slot:
    """Stands for a tensor on the tape."""

    real: Callable[[], Tensor | None]
    entered: Tensor | None = None
    """For a tensor that no taped call made: the tensor, or a copy from before a write to it."""
    is_trainable: bool = False
    is_large: bool = False
    version: int = 0
    """Of a large one, as it entered. A replay shares its memory if nothing has written to it."""
    is_reusable: bool = False
    """Whether the tensor is known to be fit for a tape, so that this slot serves in every step."""


@dataclass(slots=True, eq=False)
class Entry:
    """One call. Slots stand for the tensors among its arguments."""

    function: Function
    arguments: list[Any]
    keywords: tuple[str, ...]
    """The names of the last few arguments."""
    site: CallSite
    switch: RawStack | None
    """Where gradients were switched off, if they were."""
    modes: Any
    outputs: Sequence[Slot] = ()
    random_state: Any = None
    gives_scalar: bool = False
    is_report: bool = False
    """Whether it is a call of our own, which reports a tensor and computes nothing."""

    @property
    def inputs(self) -> list[Slot]:
        return [*_slots_in(self.arguments)]


def is_usual(traits: FunctionTraits) -> bool:
    """Whether nothing need be noted of a call before it runs, nor of what it is."""
    name, roles = traits.op
    return not (traits.is_in_place or draws(name) or "finiteness test" in roles)


@lru_cache(maxsize=4096)
def draws(op: str) -> bool:
    """Whether an op may draw random numbers. One that is missed here fails the trial replay."""
    return bool(_RANDOM.search(op))


def _slots_in(values: Sequence[Any]) -> Iterator[Slot]:
    for value in values:
        if (kind := type(value)) is Slot:
            yield value
        elif kind is tuple or kind is list:
            yield from _slots_in(value)
        elif kind is slice:
            yield from _slots_in((value.start, value.stop, value.step))
