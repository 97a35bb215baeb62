"""The Transformer's encoder and decoder."""

from typing import Any

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.nn import functional as F
from sot_notebook.engine.nn.containers import LayerList
from sot_notebook.engine.nn.layer import Layer
from sot_notebook.engine.nn.layers.attention import MultiHeadAttention
from sot_notebook.engine.nn.layers.common import Dropout, Linear
from sot_notebook.engine.nn.layers.norm import LayerNorm
from sot_notebook.engine.nn.parameter import Attr


class _Block(Layer):
    """Residual branches, each with its own norm and dropout: attention, then a two-layer MLP."""

    _attends_to_memory = False

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        layer_norm_eps: float = 1e-5,
    ) -> None:
        super().__init__()
        self._arguments = (
            *(d_model, nhead, dim_feedforward, dropout, activation, attn_dropout, act_dropout),
            *(normalize_before, weight_attr, bias_attr, layer_norm_eps),
        )
        self.normalize_before = normalize_before
        self.activation = getattr(F, activation)
        attention = d_model, nhead, dropout if attn_dropout is None else attn_dropout
        attrs: dict[str, Any] = {"weight_attr": weight_attr, "bias_attr": bias_attr}
        self.self_attn = MultiHeadAttention(*attention, **attrs)
        if self._attends_to_memory:
            self.cross_attn = MultiHeadAttention(*attention, **attrs)
        self.linear1 = Linear(d_model, dim_feedforward, **attrs)
        self.dropout = Dropout(dropout if act_dropout is None else act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **attrs)
        self.norm1, self.dropout1 = LayerNorm(d_model, layer_norm_eps), Dropout(dropout)
        self.norm2, self.dropout2 = LayerNorm(d_model, layer_norm_eps), Dropout(dropout)
        if self._attends_to_memory:
            self.norm3, self.dropout3 = LayerNorm(d_model, layer_norm_eps), Dropout(dropout)

    def _enter(self, x: Tensor, norm: Layer) -> Any:
        return norm(x) if self.normalize_before else x

    def _rejoin(self, x: Tensor, branch: Tensor, norm: Layer) -> Any:
        return x + branch if self.normalize_before else norm(x + branch)

    def _attend_to_self(self, x: Tensor, mask: Tensor | None) -> Any:
        branch = self.self_attn(self._enter(x, self.norm1), None, None, mask)
        return self._rejoin(x, self.dropout1(branch), self.norm1)

    def _feed_forward(self, x: Tensor, norm: Layer, dropout: Layer) -> Any:
        hidden = self.dropout(self.activation(self.linear1(self._enter(x, norm))))
        return self._rejoin(x, dropout(self.linear2(hidden)), norm)

    def _stack(self, count: int) -> LayerList:
        """This block, followed by newly initialised ones like it."""
        again: Any = type(self)
        return LayerList([self, *(again(*self._arguments) for _ in range(count - 1))])


class TransformerEncoderLayer(_Block):
    def forward(self, src: Tensor, src_mask: Tensor | None = None) -> Any:
        return self._feed_forward(self._attend_to_self(src, src_mask), self.norm2, self.dropout2)


class TransformerDecoderLayer(_Block):
    _attends_to_memory = True

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
    ) -> Any:
        x = self._attend_to_self(tgt, tgt_mask)
        branch = self.cross_attn(self._enter(x, self.norm2), memory, memory, memory_mask)
        x = self._rejoin(x, self.dropout2(branch), self.norm2)
        return self._feed_forward(x, self.norm3, self.dropout3)


class TransformerEncoder(Layer):
    def __init__(
        self, encoder_layer: TransformerEncoderLayer, num_layers: int, norm: Layer | None = None
    ) -> None:
        super().__init__()
        self.layers, self.num_layers, self.norm = encoder_layer._stack(num_layers), num_layers, norm

    def forward(self, src: Tensor, src_mask: Tensor | None = None) -> Any:
        for layer in self.layers:
            src = layer(src, src_mask)
        return src if self.norm is None else self.norm(src)


class TransformerDecoder(Layer):
    def __init__(
        self, decoder_layer: TransformerDecoderLayer, num_layers: int, norm: Layer | None = None
    ) -> None:
        super().__init__()
        self.layers, self.num_layers, self.norm = decoder_layer._stack(num_layers), num_layers, norm

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
    ) -> Any:
        for layer in self.layers:
            tgt = layer(tgt, memory, tgt_mask, memory_mask)
        return tgt if self.norm is None else self.norm(tgt)
