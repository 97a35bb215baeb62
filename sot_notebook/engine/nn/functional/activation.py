"""Activations."""

import sot_notebook.engine as paddle
from sot_notebook.engine.core.state import graph_op
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.functions.arguments import Name, axis_of
from sot_notebook.engine.nn.arguments import one_of
from sot_notebook.engine.nn.functional.layout import per_channel
from sot_notebook.engine.ops import activations, normalizing
from sot_notebook.engine.ops import gelu as gelus
from sot_notebook.engine.ops.dtypes import DTypeLike
from sot_notebook.engine.ops.table import Op

SELU_SCALE = 1.0507009873554805
SELU_ALPHA = 1.6732632423543772

_gelu_tanh = gelus.gelu_tanh.named("gelu")


@graph_op
def relu(x: Tensor, name: Name = None) -> Tensor:
    return activations.relu(x)


@graph_op
def sigmoid(x: Tensor, name: Name = None) -> Tensor:
    return x.sigmoid()


@graph_op
def tanh(x: Tensor, name: Name = None) -> Tensor:
    return x.tanh()


@graph_op
def relu6(x: Tensor, name: Name = None) -> Tensor:
    return hardtanh(x, 0, 6)


@graph_op
def leaky_relu(x: Tensor, negative_slope: float = 0.01, name: Name = None) -> Tensor:
    return activations.leaky_relu(x, slope=float(negative_slope))


@graph_op
def prelu(x: Tensor, weight: Tensor, data_format: str = "NCHW", name: Name = None) -> Tensor:
    """`weight` is the slope below zero: one for all, or one for each channel."""
    slope = weight.reshape([]) if weight.size == 1 else per_channel(weight, x, data_format)
    return paddle.where(x > 0, x, x * slope.astype(x.dtype))


@graph_op
def elu(x: Tensor, alpha: float = 1.0, name: Name = None) -> Tensor:
    return activations.elu(x, alpha=float(alpha))


@graph_op
def selu(
    x: Tensor, scale: float = SELU_SCALE, alpha: float = SELU_ALPHA, name: Name = None
) -> Tensor:
    return elu(x, alpha) * scale


@graph_op
def gelu(x: Tensor, approximate: bool | str = False, name: Name = None) -> Tensor:
    """With `approximate` True or "tanh", a tanh stands in for the normal distribution."""
    one_of("approximate", approximate, (False, True, "none", "tanh"))
    return (_gelu_tanh if approximate in (True, "tanh") else gelus.gelu)(x)


@graph_op
def silu(x: Tensor, *, name: Name = None) -> Tensor:
    return activations.silu(x)


@graph_op
def softplus(x: Tensor, beta: float = 1, threshold: float = 20, name: Name = None) -> Tensor:
    """Equal to `x` where `beta * x` is above `threshold`."""
    curve = activations.softplus(x) if beta == 1 else activations.softplus(x * beta) / beta
    # Beyond the default threshold the curve is the line, to every digit of a float32.
    return curve if threshold >= 20 else paddle.where(x * beta > threshold, x, curve)


@graph_op
def log_sigmoid(x: Tensor, name: Name = None) -> Tensor:
    return -activations.softplus(-x)


@graph_op
def mish(x: Tensor, name: Name = None) -> Tensor:
    return x * activations.softplus(x).tanh()


@graph_op
def softsign(x: Tensor, name: Name = None) -> Tensor:
    return x / (1 + x.abs())


@graph_op
def hardtanh(x: Tensor, min: float = -1.0, max: float = 1.0, name: Name = None) -> Tensor:
    # Unlike `clip`, this passes no gradient at the limits themselves.
    return paddle.where((x > min) & (x < max), x, x.clip(min, max).detach())


@graph_op
def hardsigmoid(
    x: Tensor, slope: float = 0.1666667, offset: float = 0.5, name: Name = None
) -> Tensor:
    return hardtanh(x * slope + offset, 0, 1)


@graph_op
def hardswish(x: Tensor, name: Name = None) -> Tensor:
    return x * (relu6(x + 3) / 6)


@graph_op
def glu(x: Tensor, axis: int = -1, name: Name = None) -> Tensor:
    value, gate = x.split(2, axis)
    return value * gate.sigmoid()


@graph_op
def softmax(x: Tensor, axis: int = -1, dtype: DTypeLike | None = None, name: Name = None) -> Tensor:
    return _along(normalizing.softmax, x, axis, dtype)


@graph_op
def log_softmax(
    x: Tensor, axis: int = -1, dtype: DTypeLike | None = None, name: Name = None
) -> Tensor:
    return _along(normalizing.log_softmax, x, axis, dtype)


def _along(op: Op, x: Tensor, axis: int, dtype: DTypeLike | None) -> Tensor:
    if x.ndim == 0:
        return _along(op, x.reshape([1]), axis, dtype).reshape([])
    return op(x if dtype is None else x.astype(dtype), axis=axis_of(op.name, x, axis))
