"""Convolution layers."""

import math

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.nn.arguments import Size, one_of, per_axis, positive
from sot_notebook.engine.nn.functional.conv import conv2d_transpose, convolve
from sot_notebook.engine.nn.functional.layout import Padding
from sot_notebook.engine.nn.initializer import Normal
from sot_notebook.engine.nn.layer import Layer
from sot_notebook.engine.nn.parameter import Attr


class _Conv(Layer):
    _formats: tuple[str, str]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Padding = 0,
        dilation: Size = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        padding_mode: str = "zeros",
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str | None = None,
    ) -> None:
        super().__init__()
        data_format = one_of("data_format", data_format or self._formats[0], self._formats)
        one_of("padding_mode", padding_mode, ("zeros", "reflect", "replicate", "circular"))
        mode = "constant" if padding_mode == "zeros" else padding_mode
        self._settings = stride, padding, dilation, groups, data_format, mode
        kernel = per_axis("kernel_size", kernel_size, len(data_format) - 2)
        self.weight = self.create_parameter(
            _weight_shape(out_channels, in_channels, groups, kernel),
            weight_attr,
            default_initializer=Normal(std=math.sqrt(2 / (in_channels * math.prod(kernel)))),
        )
        self.bias = self.create_parameter([out_channels], bias and bias_attr, is_bias=True)

    def forward(self, x: Tensor) -> Tensor:
        return convolve(x, self.weight, self.bias, *self._settings)

    def extra_repr(self) -> str:
        stride, padding, _, groups, *_ = self._settings
        outputs, inputs, *kernel = self.weight.shape
        return f"{inputs * groups}, {outputs}, kernel_size={kernel}, {stride=}, {padding=}"


class Conv1D(_Conv):
    _formats = "NCL", "NLC"


class Conv2D(_Conv):
    _formats = "NCHW", "NHWC"


class Conv2DTranspose(Layer):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Padding = 0,
        output_padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__()
        self._settings = stride, padding, output_padding, dilation, groups
        self._data_format = one_of("data_format", data_format, ("NCHW", "NHWC"))
        kernel = per_axis("kernel_size", kernel_size, 2)
        shape = _weight_shape(in_channels, out_channels, groups, kernel)
        self.weight = self.create_parameter(shape, weight_attr)
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Tensor) -> Tensor:
        return conv2d_transpose(
            x, self.weight, self.bias, *self._settings, data_format=self._data_format
        )


def _weight_shape(whole: int, split: int, groups: int, kernel: tuple[int, ...]) -> list[int]:
    if whole % positive("groups", groups) or split % groups:
        raise ValueError(f"groups={groups} must divide both {whole} and {split} channels.")
    return [whole, split // groups, *kernel]
