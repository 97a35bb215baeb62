"""Paddle's op lists still take the names that its ops had in version 1."""

from collections.abc import Collection

_LEGACY = {
    "cross_entropy": "cross_entropy_with_softmax",
    "elementwise_add": "add",
    "elementwise_div": "divide",
    "elementwise_max": "maximum",
    "elementwise_min": "minimum",
    "elementwise_mul": "multiply",
    "elementwise_sub": "subtract",
    "fill_constant": "full",
    "lookup_table": "embedding",
    "lookup_table_v2": "embedding",
    "matmul_v2": "matmul",
    "mean_all": "mean",
    "pnorm": "p_norm",
    "reduce_max": "max",
    "reduce_mean": "mean",
    "reduce_min": "min",
    "reduce_prod": "prod",
    "reduce_sum": "sum",
    "reshape2": "reshape",
    "softmax_with_cross_entropy": "cross_entropy_with_softmax",
    "transpose2": "transpose",
}


def op_name(name: str) -> str:
    """The engine's name for an op or for its `_grad`."""
    forward = name.removesuffix("_grad")
    return _LEGACY.get(forward, forward) + name[len(forward) :]


def op_names(names: Collection[str] | None) -> frozenset[str]:
    if isinstance(names, str):
        raise TypeError(f"Expected a list of op names, but got the string {names!r}.")
    return frozenset(map(op_name, names or ()))
