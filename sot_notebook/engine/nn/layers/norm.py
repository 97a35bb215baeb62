"""Normalisation layers."""

import math
from collections.abc import Sequence

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.nn import functional as F
from sot_notebook.engine.nn.arguments import Size, one_of
from sot_notebook.engine.nn.initializer import Constant
from sot_notebook.engine.nn.layer import Layer
from sot_notebook.engine.nn.parameter import Attr, ParamAttr
from sot_notebook.engine.signatures import aliased


class Norm(Layer):
    """A scale that starts at one and a shift that starts at zero. AMP leaves them in float32."""

    def __init__(self, size: int, epsilon: float, weight_attr: Attr, bias_attr: Attr) -> None:
        super().__init__()
        self._size, self._epsilon = size, epsilon
        self.weight = self.create_parameter([size], weight_attr, default_initializer=Constant(1))
        self.bias = self.create_parameter([size], bias_attr, is_bias=True)

    def extra_repr(self) -> str:
        return f"{self._size}, epsilon={self._epsilon}"


class LayerNorm(Norm):
    @aliased
    def __init__(
        self,
        normalized_shape: Size,
        epsilon: float = 1e-5,
        *,
        elementwise_affine: bool = True,
        bias: bool = True,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        shape = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
        super().__init__(
            math.prod(shape),
            epsilon,
            elementwise_affine and weight_attr,
            elementwise_affine and bias and bias_attr,
        )
        self._normalized_shape = tuple(shape)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self._normalized_shape, self.weight, self.bias, self._epsilon)


class GroupNorm(Norm):
    @aliased
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-5,
        *,
        affine: bool = True,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(num_channels, epsilon, affine and weight_attr, affine and bias_attr)
        self._num_groups, self._data_format = num_groups, data_format

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(
            input, self._num_groups, self._epsilon, self.weight, self.bias, self._data_format
        )


class InstanceNorm2D(Norm):
    """Normalises each channel of each sample. It tracks nothing, so `momentum` has no effect."""

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        one_of("data_format", data_format, ["NCHW"])
        super().__init__(num_features, epsilon, weight_attr, bias_attr)
        # Paddle's name for it, ahead of the bias as in Paddle's `parameters()`.
        self.scale, self.bias = vars(self).pop("weight"), vars(self).pop("bias")

    def forward(self, input: Tensor) -> Tensor:
        _require_axes(self, input, [4])
        return F.group_norm(input, input.shape[1], self._epsilon, self.scale, self.bias)


class _BatchNorm(Norm):
    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, epsilon, weight_attr, bias_attr)
        self._settings = momentum, epsilon, data_format, use_global_stats
        # Frozen parameters rather than buffers, as they are in Paddle's `parameters()`.
        self._mean, self._variance = (
            self.create_parameter([num_features], ParamAttr(None, Constant(start), trainable=False))
            for start in (0, 1)
        )

    def _normalize(self, input: Tensor) -> Tensor:
        return F.batch_norm(
            input,
            self._mean,
            self._variance,
            self.weight,
            self.bias,
            self.training,
            *self._settings,
        )


class BatchNorm1D(_BatchNorm):
    def forward(self, input: Tensor) -> Tensor:
        _require_axes(self, input, [2, 3])
        return self._normalize(input)


class BatchNorm2D(_BatchNorm):
    def forward(self, input: Tensor) -> Tensor:
        _require_axes(self, input, [4])
        return self._normalize(input)


class BatchNorm(_BatchNorm):
    """Paddle's older form, for any number of axes. `act` names an activation to apply after it."""

    def __init__(
        self,
        num_channels: int,
        act: str | None = None,
        *,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        param_attr: Attr = None,
        bias_attr: Attr = None,
        data_layout: str = "NCHW",
        use_global_stats: bool = False,
    ) -> None:
        shared = num_channels, momentum, epsilon, param_attr, bias_attr, data_layout
        super().__init__(*shared, use_global_stats or None)
        self._act = act and getattr(F, act)

    def forward(self, input: Tensor) -> Tensor:
        return self._act(self._normalize(input)) if self._act else self._normalize(input)


def _require_axes(layer: Layer, x: Tensor, counts: list[int]) -> None:
    if x.ndim not in counts:
        expected = " or ".join(map(str, counts))
        raise ValueError(
            f"{type(layer).__name__} expects {expected} axes, but got shape {x.shape}."
        )
