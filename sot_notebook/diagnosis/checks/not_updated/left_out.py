"""Finds why a parameter that gets gradients is in no optimizer, where that shows a mistake.

Handing an optimizer only a model's head is common and deliberate, so being left out is not enough.
"""

import enum
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from sot_notebook.diagnosis.training.history import TrainingHistory
from sot_notebook.diagnosis.training.records import (
    ENOUGH_STEPS,
    OptimizerHistory,
    ParameterHistory,
)

_AFTER_THE_MODEL = "Make the optimizer after the model is complete."


class Omission(enum.Enum):
    """A reason, with the advice for it."""

    UNREGISTERED = (
        "What a model keeps in a plain list, dict or tensor is not among its parameters(), which "
        "{optimizer} was given.",
        "Keep layers in an nn.ModuleList or nn.ModuleDict (Paddle: nn.LayerList, nn.LayerDict), "
        "and make a tensor a parameter.",
    )
    REPLACED = (
        "Meanwhile {optimizer} holds parameters that the model no longer uses.",
        "Make the optimizer again after each time that you make the model or replace a layer.",
    )
    MADE_LATE = "This line ran after {optimizer} was given the rest of the model.", _AFTER_THE_MODEL
    FORGOTTEN = (
        "Those layers still have their initial values, and come after all that {optimizer} holds.",
        "Give them to the optimizer too, or freeze them to say that this is meant.",
    )


class LeftOut(NamedTuple):
    omission: Omission
    optimizer: OptimizerHistory


def find_left_out(
    history: TrainingHistory, optimizer: OptimizerHistory
) -> dict[ParameterHistory, LeftOut]:
    """Among the parameters that the latest pass reached."""
    strays = [it for it in history.reached if it.optimizer is None and it.passes >= ENOUGH_STEPS]
    if not (strays := [it for it in strays if it.stands_still]):
        return {}
    reader, found = history.reader, dict[ParameterHistory, Omission]()
    models = [(model, _members(history, reader.tensors_of(model))) for model in reader.models()]
    in_use = {it for _, members in models for it in members}
    stale = [it for it in optimizer.parameters if it.is_trainable and not it.has_had_gradient]
    stale = [it for it in stale if it not in in_use]
    for _, members in models:
        own = [it for it in strays if it in members]
        if any(it.optimizer is optimizer for it in members):
            late = [it for it in own if optimizer.came_before(it.made)]
            found |= dict.fromkeys(own if stale else late, _late_or_replaced(stale))
        elif own and _shapes(own) <= _shapes(stale):
            found |= dict.fromkeys(own, Omission.REPLACED)
    for model, members in models:
        if all(it.optimizer is optimizer or not it.passes for it in members):
            hidden = _unregistered(history, model, members, strays)
            found |= dict.fromkeys(hidden, Omission.UNREGISTERED)
    if not found and _are_forgotten(history, optimizer, strays, models):
        found = dict.fromkeys(strays, Omission.FORGOTTEN)
    return {it: LeftOut(found[it], optimizer) for it in reversed(strays) if it in found}


def _late_or_replaced(stale: Sequence[ParameterHistory]) -> Omission:
    return Omission.REPLACED if stale else Omission.MADE_LATE


def _members(history: TrainingHistory, tensors: Iterable[object]) -> set[ParameterHistory]:
    return set(filter(None, map(history.get, tensors)))


def _shapes(parameters: Iterable[ParameterHistory]) -> Counter[tuple[int, ...]]:
    return Counter(it.layout[0] for it in parameters)


def _unregistered(
    history: TrainingHistory,
    model: object,
    members: set[ParameterHistory],
    strays: Sequence[ParameterHistory],
) -> Iterator[ParameterHistory]:
    """The strays that the model keeps out of sight. Each is named by its path from the model."""
    reader, names = history.reader, history.names
    listed = ((path, history.get(tensor)) for path, tensor in reader.parameters(model))
    known = ((path, names.known(it.node)) for path, it in listed if it and it.optimizer)
    prefix = next((name.removesuffix(path) for path, name in known if name.endswith(path)), None)
    if prefix is None:
        return
    for path, tensor in reader.unregistered(model):
        if (parameter := history.get(tensor)) is not None and parameter in strays:
            names.rename(parameter.node, f"{prefix.removesuffix('.')}.{path}")
            yield parameter


def _are_forgotten(
    history: TrainingHistory,
    optimizer: OptimizerHistory,
    strays: Sequence[ParameterHistory],
    models: Sequence[tuple[object, set[ParameterHistory]]],
) -> bool:
    """Whether whole layers, new and in training mode, follow all the layers that learn.

    A fixed network after a trained one, as in a perceptual loss, was loaded or is in eval mode.
    """
    reader = history.reader
    # Gradients arrive last layer first.
    if history.reached[: len(strays)] != strays or len(history.reached) == len(strays):
        return False
    in_layers = {it for model, members in models if reader.is_training(model) for it in members}
    if not in_layers.issuperset(history.reached) or not all(it.made for it in strays):
        return False
    if len(
        {_layer(history, it) for it in strays}
        & {_layer(history, it) for it in optimizer.parameters}
    ):
        return False
    writes = (reader.last_write(tensor) for it in strays if (tensor := it.tensor()) is not None)
    inside = (op.name for stack in filter(None, writes) for op in reader.ops.enclosing(stack))
    return not any(name.endswith("state_dict") for name in inside)


def _layer(history: TrainingHistory, parameter: ParameterHistory) -> str:
    return history.names.of(parameter.node).rpartition(".")[0]
