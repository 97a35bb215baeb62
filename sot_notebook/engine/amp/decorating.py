"""`decorate`: half-precision weights for level O2."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from sot_notebook.engine.amp.casting import half_dtype
from sot_notebook.engine.nn import weights
from sot_notebook.engine.nn.arguments import one_of
from sot_notebook.engine.nn.layer import Layer
from sot_notebook.engine.nn.layers.norm import Norm
from sot_notebook.engine.optimizer.base import Optimizer

_Excluded: TypeAlias = Layer | type[Layer]


def decorate(
    models: Layer | Sequence[Layer],
    optimizers: Optimizer | Sequence[Optimizer] | None = None,
    level: str = "O1",
    dtype: str = "float16",
    master_weight: bool | None = None,
    *,
    master_grad: bool = False,
    excluded_layers: _Excluded | Sequence[_Excluded] | None = None,
) -> Any:
    """At level O2, convert the models' weights in place, except in normalisation layers.

    The optimizers then update float32 master copies, unless `master_weight` is False. Returns
    `models`, or `(models, optimizers)`.
    """
    half = half_dtype(dtype)
    layers = [layer for model in _listed(models, Layer) for layer in model.sublayers(True)]
    updaters = _listed(optimizers, Optimizer)
    if one_of("level", level.upper(), ("O1", "O2")) == "O2":
        kept = _kept(layers, _listed(excluded_layers, Layer, type))
        for layer in layers:
            if id(layer) not in kept:
                weights.convert(layer.parameters(include_sublayers=False), half)
        for optimizer in updaters:
            optimizer._multi_precision = master_weight is not False
            optimizer._master_grad = master_grad
    return models if optimizers is None else (models, optimizers)


def _kept(layers: list[Layer], excluded: list[_Excluded]) -> set[int]:
    classes: tuple[type, ...] = (Norm, *(item for item in excluded if isinstance(item, type)))
    roots = [item for item in excluded if isinstance(item, Layer)]
    roots += [layer for layer in layers if isinstance(layer, classes)]
    return {id(layer) for root in roots for layer in root.sublayers(include_self=True)}


def _listed(given: object, *kinds: type) -> list[Any]:
    items = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    for item in items:
        if not isinstance(item, kinds):
            raise TypeError(f"decorate expected {kinds[0].__name__} objects, but got {item!r}.")
    return items
