"""Linear maps, embeddings, dropout and changes of shape."""

from collections.abc import Sequence
from typing import Any

import sot_notebook.engine as paddle
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.nn import functional as F
from sot_notebook.engine.nn.arguments import Size, positive, probability
from sot_notebook.engine.nn.functional.common import padding_row
from sot_notebook.engine.nn.layer import Layer
from sot_notebook.engine.nn.parameter import Attr


class Identity(Layer):
    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Linear(Layer):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.weight = self.create_parameter([in_features, out_features], weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        rows, columns = self.weight.shape
        return f"in_features={rows}, out_features={columns}, dtype={self.weight.dtype.name}"


class Embedding(Layer):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        sparse: bool = False,
        weight_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        shape = [positive("num_embeddings", num_embeddings), embedding_dim]
        self.weight = self.create_parameter(shape, weight_attr)
        self._padding_idx = padding_idx
        if padding_idx is not None:
            with paddle.no_grad():
                self.weight[padding_row(padding_idx, num_embeddings)] = 0

    def forward(self, x: Tensor) -> Tensor:
        return F.embedding(x, self.weight, self._padding_idx)

    def extra_repr(self) -> str:
        return ", ".join(map(str, self.weight.shape))


class Dropout(Layer):
    def __init__(
        self,
        p: float = 0.5,
        *,
        axis: int | Sequence[int] | None = None,
        mode: str = "upscale_in_train",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.p, self.axis, self.mode = probability("p", p), axis, mode

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.axis, self.training, mode=self.mode)

    def extra_repr(self) -> str:
        return f"p={self.p}"


class Dropout2D(Layer):
    def __init__(self, p: float = 0.5, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__()
        self.p, self.data_format = probability("p", p), data_format

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout2d(input, self.p, self.training, self.data_format)


class Flatten(Layer):
    def __init__(self, start_axis: int = 1, stop_axis: int = -1) -> None:
        super().__init__()
        self.start_axis, self.stop_axis = start_axis, stop_axis

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_axis, self.stop_axis)


class Pad2D(Layer):
    """`padding` is one number, or left, right, top and bottom."""

    def __init__(
        self,
        padding: Size,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._pad = tuple(padding) if isinstance(padding, Sequence) else (padding,) * 4
        self._mode, self._value, self._data_format = mode, value, data_format

    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x, self._pad, self._mode, self._value, self._data_format)


class Upsample(Layer):
    def __init__(
        self,
        size: Size | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool = False,
        align_mode: int = 0,
        data_format: str | None = None,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._settings = size, scale_factor, mode, align_corners, align_mode, data_format

    def forward(self, x: Tensor) -> Tensor:
        return F.interpolate(x, *self._settings)
