"""Activation layers."""

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.nn import functional as F
from sot_notebook.engine.nn.functional.activation import SELU_ALPHA, SELU_SCALE
from sot_notebook.engine.nn.initializer import Constant
from sot_notebook.engine.nn.layer import Layer
from sot_notebook.engine.nn.parameter import Attr


class _Fixed(Layer):
    """An activation with no settings."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()


class ReLU(_Fixed):
    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x)


class ReLU6(_Fixed):
    def forward(self, x: Tensor) -> Tensor:
        return F.relu6(x)


class Silu(Layer):
    def __init__(self, *, name: str | None = None) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(x)


class Mish(_Fixed):
    def forward(self, x: Tensor) -> Tensor:
        return F.mish(x)


class Softsign(_Fixed):
    def forward(self, x: Tensor) -> Tensor:
        return F.softsign(x)


class Hardswish(_Fixed):
    def forward(self, x: Tensor) -> Tensor:
        return F.hardswish(x)


class Hardsigmoid(_Fixed):
    def forward(self, x: Tensor) -> Tensor:
        return F.hardsigmoid(x)


class LogSigmoid(_Fixed):
    def forward(self, x: Tensor) -> Tensor:
        return F.log_sigmoid(x)


class Sigmoid(_Fixed):
    def forward(self, x: Tensor) -> Tensor:
        return F.sigmoid(x)


class Tanh(_Fixed):
    def forward(self, x: Tensor) -> Tensor:
        return F.tanh(x)


class LeakyReLU(Layer):
    def __init__(self, negative_slope: float = 0.01, name: str | None = None) -> None:
        super().__init__()
        self._negative_slope = negative_slope

    def forward(self, x: Tensor) -> Tensor:
        return F.leaky_relu(x, self._negative_slope)


class PReLU(Layer):
    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        weight_attr: Attr = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._data_format = data_format
        self._weight = self.create_parameter(
            [num_parameters], weight_attr, default_initializer=Constant(init)
        )

    def forward(self, x: Tensor) -> Tensor:
        return F.prelu(x, self._weight, self._data_format)


class ELU(Layer):
    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__()
        self._alpha = alpha

    def forward(self, x: Tensor) -> Tensor:
        return F.elu(x, self._alpha)


class SELU(Layer):
    def __init__(
        self, scale: float = SELU_SCALE, alpha: float = SELU_ALPHA, name: str | None = None
    ) -> None:
        super().__init__()
        self._scale, self._alpha = scale, alpha

    def forward(self, x: Tensor) -> Tensor:
        return F.selu(x, self._scale, self._alpha)


class GELU(Layer):
    def __init__(self, approximate: bool | str = False, name: str | None = None) -> None:
        super().__init__()
        self._approximate = approximate

    def forward(self, x: Tensor) -> Tensor:
        return F.gelu(x, self._approximate)


class Softplus(Layer):
    def __init__(self, beta: float = 1, threshold: float = 20, name: str | None = None) -> None:
        super().__init__()
        self._beta, self._threshold = beta, threshold

    def forward(self, x: Tensor) -> Tensor:
        return F.softplus(x, self._beta, self._threshold)


class Hardtanh(Layer):
    def __init__(self, min: float = -1.0, max: float = 1.0, name: str | None = None) -> None:
        super().__init__()
        self._min, self._max = min, max

    def forward(self, x: Tensor) -> Tensor:
        return F.hardtanh(x, self._min, self._max)


class _AlongAxis(Layer):
    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__()
        self._axis = axis


class Softmax(_AlongAxis):
    def forward(self, x: Tensor) -> Tensor:
        return F.softmax(x, self._axis)


class LogSoftmax(_AlongAxis):
    def forward(self, x: Tensor) -> Tensor:
        return F.log_softmax(x, self._axis)


class GLU(_AlongAxis):
    def forward(self, x: Tensor) -> Tensor:
        return F.glu(x, self._axis)
