"""Multi-head attention."""

from typing import Any, NamedTuple

import sot_notebook.engine as paddle
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.nn.arguments import positive, probability
from sot_notebook.engine.nn.functional.attention import as_penalty, attend
from sot_notebook.engine.nn.layer import Layer
from sot_notebook.engine.nn.layers.common import Linear
from sot_notebook.engine.nn.parameter import Attr


class MultiHeadAttention(Layer):
    """Inputs are [batch, position, feature]."""

    class Cache(NamedTuple):
        """The keys and values so far. Each call adds its own."""

        k: Tensor
        v: Tensor

    class StaticCache(NamedTuple):
        """Keys and values that are computed once, such as those of an encoder's output."""

        k: Tensor
        v: Tensor

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        need_weights: bool = False,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
    ) -> None:
        super().__init__()
        if embed_dim % positive("num_heads", num_heads):
            raise ValueError(f"num_heads={num_heads} must divide embed_dim={embed_dim}.")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.dropout, self.need_weights = probability("dropout", dropout), need_weights
        self.q_proj = Linear(embed_dim, embed_dim, weight_attr, bias_attr)
        self.k_proj = Linear(kdim or embed_dim, embed_dim, weight_attr, bias_attr)
        self.v_proj = Linear(vdim or embed_dim, embed_dim, weight_attr, bias_attr)
        self.out_proj = Linear(embed_dim, embed_dim, weight_attr, bias_attr)

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        attn_mask: Tensor | None = None,
        cache: Cache | StaticCache | None = None,
    ) -> Any:
        """The output, followed by the weights if they are needed and the cache if there is one."""
        q = self._heads(self.q_proj(query))
        if cache is not None and isinstance(cache, self.StaticCache):
            k, v = cache
        else:
            k, v = self.compute_kv(query if key is None else key, query if value is None else value)
            if cache is not None:
                k, v = paddle.concat([cache.k, k], 2), paddle.concat([cache.v, v], 2)
                cache = self.Cache(k, v)
        mask = None if attn_mask is None else as_penalty(attn_mask)
        mixed, weights = attend(q, k, v, mask, self.dropout if self.training else 0.0)
        out = self.out_proj(mixed.transpose([0, 2, 1, 3]).flatten(2))
        if cache is None:
            return (out, weights) if self.need_weights else out
        return (out, weights, cache) if self.need_weights else (out, cache)

    def compute_kv(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        return self._heads(self.k_proj(key)), self._heads(self.v_proj(value))

    def gen_cache(
        self, key: Tensor, value: Tensor | None = None, type: type = Cache
    ) -> Cache | StaticCache:
        """A StaticCache of projected inputs, a Cache of `key` and `value`, or an empty Cache."""
        if type is self.StaticCache:
            return self.StaticCache(*self.compute_kv(key, key if value is None else value))
        if value is not None:
            return self.Cache(key, value)
        empty = key.new_zeros([key.shape[0], self.num_heads, 0, self.head_dim])
        return self.Cache(empty, empty)

    def _heads(self, x: Tensor) -> Tensor:
        return x.reshape([0, 0, self.num_heads, self.head_dim]).transpose([0, 2, 1, 3])
