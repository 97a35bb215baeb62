"""Reads and sets Paddle's grad mode and its settings of mixed precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import paddle

_CORE = paddle.base.core


class Modes(NamedTuple):
    """What `no_grad` and `auto_cast` have put in force."""

    grad_enabled: bool
    amp: tuple[Any, str, bool]
    """The level, the dtype, and whether mixed operands are promoted."""
    op_lists: tuple[Any, Any]


def current_modes(previous: Modes | None = None) -> Modes:
    """The lists of ops are slow to read, so those of `previous` serve if all else is the same."""
    tracer = paddle.base.framework._dygraph_tracer()
    amp = tracer._amp_level, tracer._amp_dtype, tracer._use_promote
    op_lists = previous.op_lists if previous and previous.amp == amp else tracer._get_amp_op_list()
    return Modes(paddle.is_grad_enabled(), amp, op_lists)


@contextmanager
def modes_in_force(modes: Modes | None) -> Iterator[None]:
    """None stands for gradients on, in full precision."""
    before = current_modes()
    try:
        _set(modes or Modes(True, (_CORE.AmpLevel.O0, *before.amp[1:]), before.op_lists))
        yield
    finally:
        _set(before)


@contextmanager
def plain_arithmetic() -> Iterator[None]:
    """Meanwhile ops cast nothing and build no graph."""
    tracer = paddle.base.framework._dygraph_tracer()
    before = tracer._amp_level, tracer._has_grad
    try:
        tracer._amp_level, tracer._has_grad = _CORE.AmpLevel.O0, False
        yield
    finally:
        tracer._amp_level, tracer._has_grad = before


def _set(modes: Modes) -> None:
    tracer = paddle.base.framework._dygraph_tracer()
    _CORE._set_has_grad(modes.grad_enabled)
    tracer._amp_level, tracer._amp_dtype, tracer._use_promote = modes.amp
    tracer._set_amp_op_list(*modes.op_lists)
