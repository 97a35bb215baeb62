"""`auto_cast`: which ops run in half precision, and the casts that get them there."""

import functools
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from sot_notebook.engine.amp.names import op_names
from sot_notebook.engine.core.state import swap_amp
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.nn.arguments import one_of
from sot_notebook.engine.ops.arithmetic import cast
from sot_notebook.engine.ops.dtypes import DType, as_dtype, float32
from sot_notebook.engine.ops.table import Op

_Function = TypeVar("_Function", bound=Callable[..., Any])

_WHITE = frozenset({"conv2d", "einsum", "matmul"})
_ALWAYS_BLACK = frozenset({"embedding", "scatter"})
_O1_BLACK = _ALWAYS_BLACK | {
    *("acos", "asin", "atanh", "cosh", "sinh", "tan"),
    *("exp", "expm1", "log", "log10", "log2", "pow", "reciprocal", "rsqrt", "softplus", "square"),
    *("cumprod", "cumsum", "mean", "p_norm", "prod", "sum"),
    *("group_norm", "layer_norm", "log_softmax", "softmax"),
    *("cross_entropy_with_softmax", "nll_loss"),
}


@dataclass(frozen=True, slots=True)
class Settings:
    """The value of `state.amp` inside `auto_cast`."""

    level: str
    dtype: DType
    promote: bool
    """Whether an op on neither list stays in float32 when one of its inputs is."""
    white: frozenset[str] = field(repr=False)
    black: frozenset[str] = field(repr=False)

    def cast_inputs(self, op: Op, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        if op.name in self.white:
            target = self.dtype
        elif op.name in self.black or self.level == "OD":
            target = float32
        elif not self.promote:
            target = self.dtype
        else:
            # A tensor with no axes is a constant as often as not, and does not widen the others.
            leading = [x for x in inputs if x.ndim and x.dtype.is_floating] or inputs
            target = float32 if any(x.dtype is float32 for x in leading) else self.dtype
        return [
            cast(x, dtype=target)
            if x.dtype is not target and (x.dtype.is_half or x.dtype is float32)
            else x
            for x in inputs
        ]


def settings_for(
    enable: bool,
    white: Collection[str] | None,
    black: Collection[str] | None,
    level: str,
    dtype: str,
    use_promote: bool,
) -> Settings | None:
    """A pure function of `auto_cast`'s arguments, so the translator may fold it."""
    level = one_of("level", level.upper(), ("O0", "OD", "O1", "O2"))
    half, to_half, to_float = half_dtype(dtype), op_names(white), op_names(black)
    if both := to_half & to_float:
        raise ValueError(f"{', '.join(sorted(both))} cannot be on both the white and black list.")
    if not enable or level == "O0":
        return None
    return Settings(
        level,
        half,
        use_promote or level != "O2",
        (_WHITE - to_float) | to_half,
        ((_ALWAYS_BLACK if level == "O2" else _O1_BLACK) - to_half) | to_float,
    )


def half_dtype(dtype: str) -> DType:
    found = as_dtype(dtype)
    one_of("dtype", found.name, ("float16", "bfloat16"))
    return found


class auto_cast:
    """Run matrix products in half precision inside a `with` block or a decorated function.

    At level O1, ops that need range or digits run in float32. At O2, almost none does.
    """

    def __init__(
        self,
        enable: bool = True,
        custom_white_list: Collection[str] | None = None,
        custom_black_list: Collection[str] | None = None,
        level: str = "O1",
        dtype: str = "float16",
        use_promote: bool = True,
    ) -> None:
        self._settings = settings_for(
            enable, custom_white_list, custom_black_list, level, dtype, use_promote
        )
        self._outer: list[Hashable] = []

    def __enter__(self) -> None:
        self._outer.append(swap_amp(self._settings))

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        swap_amp(self._outer.pop())

    def __call__(self, function: _Function) -> _Function:
        settings = self._settings

        @functools.wraps(function)
        def in_mode(*args: Any, **kwargs: Any) -> Any:
            outer = swap_amp(settings)
            try:
                return function(*args, **kwargs)
            finally:
                swap_amp(outer)

        return in_mode  # type: ignore[return-value]
