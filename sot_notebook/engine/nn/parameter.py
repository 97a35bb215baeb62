"""How a parameter is made: `ParamAttr` and `create_parameter`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import sot_notebook.engine as paddle
from sot_notebook.engine.core.tensor import Parameter
from sot_notebook.engine.nn.initializer import Constant, Initializer, XavierUniform
from sot_notebook.engine.ops.dtypes import DType
from sot_notebook.engine.regularizer import WeightDecay


@dataclass
class ParamAttr:
    """How a parameter starts, and how optimizers treat it."""

    name: str | None = None
    initializer: Initializer | None = None
    learning_rate: float = 1.0
    """A multiple of the optimizer's learning rate."""
    regularizer: WeightDecay | None = None
    trainable: bool = True
    do_model_average: bool = True
    need_clip: bool = True


Attr: TypeAlias = ParamAttr | Initializer | str | bool | None
"""What `weight_attr` and `bias_attr` take. False tells a layer to go without the parameter."""


def create_parameter(
    shape: Sequence[int],
    dtype: DType | str | None,
    name: str | None = None,
    attr: Attr = None,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Parameter:
    """A new parameter. Unless told otherwise, a bias starts at zero and a weight Xavier-uniform."""
    settings = _settings(attr)
    fallback = Constant() if is_bias else XavierUniform()
    parameter = Parameter(paddle.zeros(shape, dtype), settings.trainable, settings.name or name)
    (settings.initializer or default_initializer or fallback)(parameter)
    vars(parameter).update(
        optimize_attr={"learning_rate": settings.learning_rate},
        regularizer=settings.regularizer,
        need_clip=settings.need_clip,
    )
    return parameter


def _settings(attr: Attr) -> ParamAttr:
    if attr is None or attr is True:
        return ParamAttr()
    if isinstance(attr, ParamAttr):
        return attr
    if isinstance(attr, Initializer):
        return ParamAttr(initializer=attr)
    if isinstance(attr, str):
        return ParamAttr(name=attr)
    raise TypeError(f"Expected a ParamAttr, an initializer or a name, but got {attr!r}.")
