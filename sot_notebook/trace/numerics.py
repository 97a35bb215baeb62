"""What `amp.debugging` measured: operator counts, checker hits and a comparison of two runs."""

from dataclasses import dataclass
from typing import Literal

from sot_notebook.trace.location import Location


@dataclass(frozen=True, slots=True)
class OperatorCount:
    op: str
    float16: int
    bfloat16: int
    float32: int
    other: int


@dataclass(frozen=True, slots=True)
class Checked:
    """One tensor as the checker saw it: the content of a `[PRECISION]` line."""

    op: str
    tensor: str
    dtype: str
    numel: int
    nans: int
    infs: int
    zeros: int
    maximum: float
    minimum: float
    mean: float
    """These three are NaN when unknown: the tensor holds a NaN, or values were left out."""
    location: Location | None = None
    """The forward line, for a gradient too."""
    layer: str = ""
    device: str = "cpu"


@dataclass(frozen=True, slots=True)
class Compared:
    """The same op's output in the reference run and in the low-precision run."""

    reference: Checked | None
    low: Checked | None
    verdict: str = ""
    """Why the two differ; empty when they agree."""


@dataclass(frozen=True, slots=True)
class Numerics:
    producer: Literal["engine", "paddle", "torch"]
    environment: str
    title: str = ""
    operators: tuple[OperatorCount, ...] = ()
    hits: tuple[Checked, ...] = ()
    comparison: tuple[Compared, ...] = ()
    parts_at: int | None = None
    """The index in `comparison` of the first op where the runs part."""
    notes: tuple[str, ...] = ()
