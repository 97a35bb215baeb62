"""`paddle.summary`: a table of a model's layers, from one forward pass."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import sot_notebook.engine as paddle
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.nn.layer import Layer
from sot_notebook.engine.ops.dtypes import DTypeLike
from sot_notebook.engine.static import InputSpec

_HEADER = "Layer (type)", "Input Shape", "Output Shape", "Param #"


def summary(
    net: Layer,
    input_size: Any = None,
    dtypes: DTypeLike | Sequence[DTypeLike] | None = None,
    input: Tensor | Sequence[Tensor] | Mapping[str, Tensor] | None = None,
) -> dict[str, int]:
    """Print each layer's shapes and parameter count, and return the totals.

    `input_size` is a shape or an `InputSpec`, or a list of them. A size that may vary becomes 1.
    """
    if input is None and input_size is None:
        raise ValueError("summary needs an input_size or an input")
    if input is None:
        inputs: Sequence[Any] = list(_examples(input_size, dtypes))
    else:
        inputs = input if isinstance(input, list | tuple) else [input]
    rows = [_HEADER, *_rows(net, inputs)]
    total = sum(each.size for each in net.parameters())
    trainable = sum(each.size for each in net.parameters() if each.trainable)

    widths = [max(map(len, column)) + 4 for column in zip(*rows, strict=True)]
    header, *lines = ("".join(map(str.center, row, widths)).rstrip() for row in rows)
    thin, thick = "-" * sum(widths), "=" * sum(widths)
    print(thin, header, thick, *lines, thick, sep="\n")
    print(f"Total params: {total:,}\nTrainable params: {trainable:,}")
    print(f"Non-trainable params: {total - trainable:,}\n{thin}")
    return {"total_params": total, "trainable_params": trainable}


def _examples(sizes: Any, dtypes: Any) -> Iterator[Tensor]:
    sizes = [sizes] if isinstance(sizes, int | InputSpec) else sizes
    if all(size is None or isinstance(size, int) for size in sizes):
        sizes = [sizes]
    dtypes = dtypes if isinstance(dtypes, list | tuple) else [dtypes] * len(sizes)
    if len(dtypes) != len(sizes):
        raise ValueError(f"summary was given {len(dtypes)} dtypes for {len(sizes)} inputs")
    for size, dtype in zip(sizes, dtypes, strict=True):
        spec = size if isinstance(size, InputSpec) else InputSpec(size, paddle.get_default_dtype())
        yield paddle.zeros([1 if each < 0 else each for each in spec.shape], dtype or spec.dtype)


def _rows(net: Layer, inputs: Sequence[Any]) -> list[tuple[str, str, str, str]]:
    """One for each call of a layer that has parameters of its own, or no sublayers."""
    rows, seen = [], Counter[str]()

    def note(layer: Layer, given: Any, returned: Any) -> None:
        kind, own = type(layer).__name__, layer.parameters(include_sublayers=False)
        seen[kind] += 1
        count = f"{sum(each.size for each in own):,}"
        rows.append((f"{kind}-{seen[kind]}", str(_shapes(given)), str(_shapes(returned)), count))

    with ExitStack() as undo, paddle.no_grad():
        for layer in net.sublayers(include_self=True):
            undo.callback(setattr, layer, "training", layer.training)
            if layer.parameters(include_sublayers=False) or not layer.sublayers():
                undo.callback(layer.register_forward_post_hook(note).remove)
        net.eval()
        net(*inputs)
    return rows


def _shapes(value: Any) -> Any:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [_shapes(each) for each in value]
    return value.shape if isinstance(value, Tensor) else []
