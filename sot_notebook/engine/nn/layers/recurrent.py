"""Recurrent layers and their cells. An LSTM's state is a pair; the others' is one tensor."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.nn.arguments import one_of, positive, probability
from sot_notebook.engine.nn.functional import recurrent
from sot_notebook.engine.nn.initializer import Uniform
from sot_notebook.engine.nn.layer import Layer
from sot_notebook.engine.nn.layers.unrolling import RNNCellBase
from sot_notebook.engine.nn.parameter import Attr

State: TypeAlias = Tensor | Sequence[Tensor]

_PARAMETERS = "weight_ih", "weight_hh", "bias_ih", "bias_hh"


class _Recurrent(Layer):
    _kind: recurrent.Kind
    hidden_size: int

    def _add_weights(self, input_size: int, attrs: Sequence[Attr], suffix: str = "") -> list[str]:
        """Create one cell's parameters, and return their names."""
        rows = recurrent.GATES[self._kind] * self.hidden_size
        shapes = [rows, input_size], [rows, self.hidden_size], [rows], [rows]
        limit = 1 / math.sqrt(self.hidden_size)
        for name, shape, attr in zip(_PARAMETERS, shapes, attrs, strict=True):
            made = self.create_parameter(shape, attr, None, len(shape) == 1, Uniform(-limit, limit))
            self.add_parameter(name + suffix, made)
        return [name + suffix for name in _PARAMETERS]

    def _as_list(self, state: Any) -> Any:
        return state if state is None or self._kind == "lstm" else [state]

    def _as_state(self, parts: list[Tensor]) -> State:
        return (parts[0], parts[1]) if self._kind == "lstm" else parts[0]


class _Cell(_Recurrent, RNNCellBase):
    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None
    bias_hh: Tensor | None

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: Attr = None,
        weight_hh_attr: Attr = None,
        bias_ih_attr: Attr = None,
        bias_hh_attr: Attr = None,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size = input_size, positive("hidden_size", hidden_size)
        self.state_shape = ((hidden_size,),) * 2 if self._kind == "lstm" else (hidden_size,)
        self._add_weights(input_size, (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr))

    def forward(self, inputs: Tensor, states: State | None = None) -> tuple[Tensor, State]:
        weights = [self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh]
        after = recurrent.step(self._kind, inputs, self._as_list(states), weights)
        return after[0], self._as_state(after)

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"


class LSTMCell(_Cell):
    _kind = "lstm"


class GRUCell(_Cell):
    _kind = "gru"


class SimpleRNNCell(_Cell):
    def __init__(
        self, input_size: int, hidden_size: int, activation: str = "tanh", *args: Any, **kwargs: Any
    ) -> None:
        self._kind = _simple(activation)
        super().__init__(input_size, hidden_size, *args, **kwargs)


class _Network(_Recurrent):
    """States are [layers * directions, batch, hidden]."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: Attr = None,
        weight_hh_attr: Attr = None,
        bias_ih_attr: Attr = None,
        bias_hh_attr: Attr = None,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__()
        one_of("direction", direction, ("forward", "bidirect", "bidirectional"))
        suffixes = [""] if direction == "forward" else ["", "_reverse"]
        self.input_size, self.hidden_size = input_size, positive("hidden_size", hidden_size)
        self.num_layers, self.num_directions = positive("num_layers", num_layers), len(suffixes)
        self.time_major, self.dropout = time_major, probability("dropout", dropout)
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        self._names: tuple[str, ...] = ()
        for layer in range(num_layers):
            width = hidden_size * len(suffixes) if layer else input_size
            for suffix in suffixes:
                self._names += tuple(self._add_weights(width, attrs, f"_l{layer}{suffix}"))

    def forward(
        self,
        inputs: Tensor,
        initial_states: State | None = None,
        sequence_length: Tensor | None = None,
    ) -> tuple[Tensor, State]:
        results = recurrent.network(
            self._kind,
            inputs,
            self._as_list(initial_states),
            [getattr(self, name) for name in self._names],
            sequence_length,
            self.num_directions,
            self.time_major,
            self.dropout if self.training else 0.0,
        )
        return results[0], self._as_state(results[1:])

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}, num_layers={self.num_layers}"


class LSTM(_Network):
    _kind = "lstm"


class GRU(_Network):
    _kind = "gru"


class SimpleRNN(_Network):
    def __init__(self, *args: Any, activation: str = "tanh", **kwargs: Any) -> None:
        self._kind = _simple(activation)
        super().__init__(*args, **kwargs)


def _simple(activation: str) -> recurrent.Kind:
    return "relu" if one_of("activation", activation, ("tanh", "relu")) == "relu" else "tanh"
