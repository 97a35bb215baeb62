"""The frameworks that a run can come from."""

from typing import Literal, TypeAlias

ProducerName: TypeAlias = Literal["engine", "paddle", "torch"]
