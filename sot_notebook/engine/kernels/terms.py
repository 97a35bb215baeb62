"""Stands in for an array, so that running a function of `ops.curves` writes it as a kernel."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from sot_notebook.engine.kernels.scalar import Builder, Value
from sot_notebook.engine.ops.arithmetic import clip
from sot_notebook.engine.ops.dtypes import as_dtype

_TEMPLATES: dict[np.ufunc, str] = {
    np.add: "{x} + {y}",
    np.subtract: "{x} - {y}",
    np.multiply: "{x} * {y}",
    np.divide: "{x} / {y}",
    np.left_shift: "{x} << {y}",
    np.absolute: "abs({x})",
    np.copysign: "copysign({x}, {y})",
}


class Term(NDArrayOperatorsMixin):
    dtype = np.dtype(np.float32)

    def __init__(self, builder: Builder, value: Value) -> None:
        self._builder = builder
        self.value = value

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, /, *operands: Any, **_: Any) -> Term:
        """An operator such as `*=` gives a new term too."""
        values = [each.value if isinstance(each, Term) else each for each in operands]
        named = dict(zip("xy", values, strict=False))
        return self._next(self._builder.compute(_TEMPLATES[ufunc], self.value.dtype, **named))

    def clip(self, low: float, high: float) -> Term:
        bounds = {"low": low, "high": high}
        return self._next(self._builder.apply(clip, [self.value], bounds, self.value.dtype))

    def view(self, kind: type[np.generic]) -> Term:
        dtype = as_dtype(kind)
        template = f"reinterpret({{x}}, {dtype.name})"
        return self._next(self._builder.compute(template, dtype, x=self.value))

    def _next(self, value: Value) -> Term:
        return Term(self._builder, value)
