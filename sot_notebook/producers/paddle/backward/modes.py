"""Reads and sets Paddle's grad mode and its settings of mixed precision."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import paddle
from paddle.amp.auto_cast import amp_state

_CORE = paddle.base.core
_Result = TypeVar("_Result")


class Modes(NamedTuple):
    """What `no_grad` and `auto_cast` have put in force."""

    grad_enabled: bool
    amp: tuple[Any, str, bool]
    """The level, the dtype, and whether mixed operands are promoted."""
    op_lists: tuple[Any, Any]


def current_modes() -> Modes:
    tracer = paddle.base.framework._dygraph_tracer()
    amp = tracer._amp_level, tracer._amp_dtype, tracer._use_promote
    return Modes(paddle.is_grad_enabled(), amp, tracer._get_amp_op_list())


class CachedModes:
    """The settings are slow to read, and stay the same within one `auto_cast` block."""

    def __init__(self) -> None:
        self._block, self._modes = amp_state(), current_modes()

    def current(self) -> Modes:
        if amp_state() is not self._block or _CORE._has_grad() != self._modes.grad_enabled:
            self._block, self._modes = amp_state(), current_modes()
        return self._modes


@contextmanager
def modes_in_force(modes: Modes | None) -> Iterator[None]:
    """None stands for gradients on, in full precision."""
    before = current_modes()
    try:
        _set(modes or Modes(True, (_CORE.AmpLevel.O0, *before.amp[1:]), before.op_lists))
        yield
    finally:
        _set(before)


def run_plainly(function: Callable[..., _Result], *args: object) -> _Result:
    """Call a function whose ops are to cast nothing and build no graph."""
    tracer = paddle.base.framework._dygraph_tracer()
    before = tracer._amp_level, tracer._has_grad
    try:
        tracer._amp_level, tracer._has_grad = _CORE.AmpLevel.O0, False
        return function(*args)
    finally:
        tracer._amp_level, tracer._has_grad = before


def _set(modes: Modes) -> None:
    tracer = paddle.base.framework._dygraph_tracer()
    _CORE._set_has_grad(modes.grad_enabled)
    tracer._amp_level, tracer._amp_dtype, tracer._use_promote = modes.amp
    tracer._set_amp_op_list(*modes.op_lists)
