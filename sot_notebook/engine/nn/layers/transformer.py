"""The Transformer, its encoder and its decoder.

Given a cache from its `gen_cache`, each returns its output and the cache for the next call.
"""

import math
from collections.abc import Sequence
from typing import Any

import sot_notebook.engine as paddle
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
        self._add_cross_attention(*attention, **attrs)
        self.linear1 = Linear(d_model, dim_feedforward, **attrs)
        self.dropout = Dropout(dropout if act_dropout is None else act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **attrs)
        self.norm1, self.dropout1 = LayerNorm(d_model, layer_norm_eps), Dropout(dropout)
        self.norm2, self.dropout2 = LayerNorm(d_model, layer_norm_eps), Dropout(dropout)
        self._add_third_norm(d_model, layer_norm_eps, dropout)

    def _add_cross_attention(self, *args: Any, **kwargs: Any) -> None:
        """Only a decoder has one. It is made here so that parameters keep Paddle's order."""

    def _add_third_norm(self, d_model: int, epsilon: float, dropout: float) -> None:
        """Only a decoder has one."""

    def _enter(self, x: Tensor, norm: Layer) -> Any:
        return norm(x) if self.normalize_before else x

    def _rejoin(self, x: Tensor, branch: Tensor, norm: Layer) -> Any:
        return x + branch if self.normalize_before else norm(x + branch)

    def _attend_to_self(self, x: Tensor, mask: Tensor | None, cache: Any) -> tuple[Any, Any]:
        branch = self.self_attn(self._enter(x, self.norm1), None, None, mask, cache)
        if cache is not None:
            branch, cache = branch
        return self._rejoin(x, self.dropout1(branch), self.norm1), cache

    def _feed_forward(self, x: Tensor, norm: Layer, dropout: Layer) -> Any:
        hidden = self.dropout(self.activation(self.linear1(self._enter(x, norm))))
        return self._rejoin(x, dropout(self.linear2(hidden)), norm)

    def _stack(self, count: int) -> LayerList:
        """This block, followed by newly initialised ones like it."""
        again: Any = type(self)
        return LayerList([self, *(again(*self._arguments) for _ in range(count - 1))])


class TransformerEncoderLayer(_Block):
    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        x, cache = self._attend_to_self(src, src_mask, cache)
        x = self._feed_forward(x, self.norm2, self.dropout2)
        return x if cache is None else (x, cache)

    def gen_cache(self, src: Tensor) -> Any:
        return self.self_attn.gen_cache(src)


class TransformerDecoderLayer(_Block):
    def _add_cross_attention(self, *args: Any, **kwargs: Any) -> None:
        self.cross_attn = MultiHeadAttention(*args, **kwargs)

    def _add_third_norm(self, d_model: int, epsilon: float, dropout: float) -> None:
        self.norm3, self.dropout3 = LayerNorm(d_model, epsilon), Dropout(dropout)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        growing, static = (None, None) if cache is None else cache
        x, growing = self._attend_to_self(tgt, tgt_mask, growing)
        branch = self.cross_attn(self._enter(x, self.norm2), memory, memory, memory_mask, static)
        x = self._rejoin(x, self.dropout2(branch if static is None else branch[0]), self.norm2)
        x = self._feed_forward(x, self.norm3, self.dropout3)
        return x if cache is None else (x, (growing, static))

    def gen_cache(self, memory: Tensor) -> tuple[Any, Any]:
        """An empty cache for self-attention, and the keys and values of `memory`."""
        static = self.cross_attn.gen_cache(memory, memory, MultiHeadAttention.StaticCache)
        return self.self_attn.gen_cache(memory), static


class _Stack(Layer):
    def __init__(self, block: _Block, num_layers: int, norm: Layer | None) -> None:
        super().__init__()
        self.layers: Any = block._stack(num_layers)
        self.num_layers, self.norm = num_layers, norm

    def _run(self, x: Tensor, shared: Sequence[Any], caches: Sequence[Any] | None) -> Any:
        after = []
        for position, layer in enumerate(self.layers):
            if caches is None:
                x = layer(x, *shared)
            else:
                x, cache = layer(x, *shared, caches[position])
                after.append(cache)
        x = x if self.norm is None else self.norm(x)
        return x if caches is None else (x, after)


class TransformerEncoder(_Stack):
    def __init__(
        self, encoder_layer: TransformerEncoderLayer, num_layers: int, norm: Layer | None = None
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        return self._run(src, (src_mask,), cache)

    def gen_cache(self, src: Tensor) -> list[Any]:
        return [layer.gen_cache(src) for layer in self.layers]


class TransformerDecoder(_Stack):
    def __init__(
        self, decoder_layer: TransformerDecoderLayer, num_layers: int, norm: Layer | None = None
    ) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        return self._run(tgt, (memory, tgt_mask, memory_mask), cache)

    def gen_cache(self, memory: Tensor, do_zip: bool = False) -> list[Any]:
        caches = [layer.gen_cache(memory) for layer in self.layers]
        return list(zip(*caches, strict=True)) if do_zip else caches


class Transformer(Layer):
    """An encoder and a decoder, each ending in a layer norm."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        custom_encoder: Layer | None = None,
        custom_decoder: Layer | None = None,
    ) -> None:
        super().__init__()
        self.d_model, self.nhead = d_model, nhead
        block: tuple[Any, ...] = (
            *(d_model, nhead, dim_feedforward, dropout, activation, attn_dropout, act_dropout),
            *(normalize_before, weight_attr, bias_attr),
        )
        self.encoder = custom_encoder or TransformerEncoder(
            TransformerEncoderLayer(*block), num_encoder_layers, LayerNorm(d_model)
        )
        self.decoder = custom_decoder or TransformerDecoder(
            TransformerDecoderLayer(*block), num_decoder_layers, LayerNorm(d_model)
        )

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
    ) -> Any:
        memory = self.encoder(src, src_mask=src_mask)
        return self.decoder(tgt, memory, tgt_mask=tgt_mask, memory_mask=memory_mask)

    def generate_square_subsequent_mask(self, length: int) -> Tensor:
        """To add to scores: -Inf at the positions after each one."""
        return paddle.triu(paddle.full([length, length], -math.inf), 1)
