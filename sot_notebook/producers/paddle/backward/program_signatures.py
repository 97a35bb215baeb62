"""Lists the ops of a static program that may be run again, and how to call each eagerly.

An op such as `pd_op.sum` is the same kernel as `paddle._C_ops.sum`. Paddle may crash on arguments
that do not fit, so an op is listed only if a test runs it.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import paddle

from sot_notebook.support.patches import Function

_PLAIN = """
abs acos acosh add add_n addmm all amax amin any arange argsort asin asinh assign assign_out_
assign_value_ atan atan2 atanh batch_norm bce_loss bernoulli bilinear_interp bitwise_and bitwise_not
bitwise_or bitwise_xor bmm broadcast_tensors cast ceil cholesky conv2d cos cosh cross
cross_entropy_with_softmax cumprod depthwise_conv2d det diag diag_embed diagonal digamma dist divide
dot eigh einsum elementwise_pow elu embedding equal equal_all erf erfinv exp expand_as expm1 flatten
flip floor floor_divide full full_int_array gather_nd gelu greater_equal greater_than group_norm
gumbel_softmax hardsigmoid hardswish hardtanh huber_loss increment_ index_add index_put index_put_
index_sample index_select instance_norm inverse isfinite isinf isnan kldiv_loss label_smooth
layer_norm leaky_relu lerp less_equal less_than lgamma linear_interp linspace log log10 log1p log2
log_softmax logical_and logical_not logical_or logical_xor logit logsigmoid logsumexp masked_fill
masked_select matmul max_pool2d_with_index maximum mean_all median meshgrid minimum mish multiply mv
nearest_interp nll_loss nonzero not_equal numel p_norm pow prelu put_along_axis randperm reciprocal
relu relu6 remainder repeat_interleave repeat_interleave_with_tensor_index rnn round rsqrt scatter
scatter_nd_add searchsorted selu shape64 sigmoid sigmoid_cross_entropy_with_logits sign silu sin
sinh slogdet softmax softplus softsign solve sqrt square stack subtract svd swish take_along_axis
tan tanh trace transpose tril triu trunc unbind unstack where
"""
"""These take their inputs and then their attributes."""

_WITH_SETTINGS = {
    "allclose isclose": "rtol atol",
    "argmax argmin concat cumsum gather": "axis",
    "clip": "min max",
    "conv2d_transpose": "strides paddings output_padding output_size[]",
    "dropout": "p",
    "empty expand full_with_tensor gaussian reshape": "shape[]",
    "eye": "num_rows num_columns",
    "full_like": "value",
    "max mean min prod squeeze sum unsqueeze": "axis[]",
    "multinomial": "num_samples",
    "one_hot": "num_classes",
    "pad": "paddings pad_value",
    "pad3d": "paddings[]",
    "pool2d": "kernel_size[]",
    "randint": "low high shape[]",
    "roll": "shifts[]",
    "scale": "scale",
    "sequence_mask": "max_len",
    "set_value_ set_value_with_tensor_": "starts[] ends[] steps[]",
    "slice": "axes starts[] ends[]",
    "split": "sections[] axis",
    "split_with_num": "num axis",
    "strided_slice": "axes starts[] ends[] strides[]",
    "tile": "repeat_times[]",
    "topk": "k",
    "uniform": "shape[] dtype min max",
}
"""What follows their tensors. A program may hold such a number, or `[]` a list, as an input."""

SETTINGS = dict.fromkeys(_PLAIN.split(), "") | {
    name: settings for names, settings in _WITH_SETTINGS.items() for name in names.split()
}


def eager_function(name: str) -> Function:
    if name in ("argmax", "argmin"):
        return partial(_extreme_index, getattr(paddle, name))
    function: Function = getattr(paddle._C_ops, name)
    return function


def eager_arguments(
    name: str, inputs: Mapping[str, Any], attributes: Mapping[str, Any]
) -> tuple[Any, ...]:
    tensors, rest, settings = dict(inputs), dict(attributes), []
    for setting in SETTINGS[name].split():
        key = setting.removesuffix("[]")
        if key in rest:
            settings.append(rest.pop(key))
        else:
            numbers = _numbers(tensors.pop(key))
            settings.append(numbers[0] if key == setting else numbers)
    return (*tensors.values(), *settings, *map(_with_place, rest.values()))


def _extreme_index(
    function: Function, x: Any, axis: int, keepdim: bool, flatten: bool, dtype: Any
) -> Any:
    """From 3.3 the function in `_C_ops` takes the arguments of the public one."""
    return function(x, None if flatten else axis, keepdim, dtype.name.lower())


def _numbers(held: Any) -> list[float]:
    tensors = held if type(held) is list else [held]
    return [number for tensor in tensors for number in tensor.numpy().ravel().tolist()]


def _with_place(value: object) -> object:
    """A program leaves a place undefined to mean the current one."""
    is_undefined = type(value).__name__ == "Place" and "undefined" in str(value)
    return paddle.framework._current_expected_place() if is_undefined else value
