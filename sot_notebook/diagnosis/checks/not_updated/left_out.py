"""Finds why a parameter that gets gradients is in no optimizer, where that shows a mistake.

Handing an optimizer only a model's head is common and deliberate, so being left out is not enough.
"""

import enum
import inspect
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from sot_notebook.diagnosis.events import GraphNode, PassRecord
from sot_notebook.diagnosis.training.graph import consumers
from sot_notebook.diagnosis.training.history import TrainingHistory
from sot_notebook.diagnosis.training.records import (
    ENOUGH_STEPS,
    OptimizerHistory,
    ParameterHistory,
)
from sot_notebook.support.frames import RawStack, stack_key
from sot_notebook.support.graphs import breadth_first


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
    OTHER_MODEL = (
        "Meanwhile {optimizer} holds another model of the same shapes, which gets no gradient.",
        "Make the optimizer from the parameters of the model that is being trained.",
    )
    MADE_LATE = (
        "They were made after {optimizer} was given the rest of the model.",
        "Make the optimizer after the model is complete.",
    )
    LOOSE = (
        "A parameter that belongs to no model must be handed to {optimizer} by itself.",
        "Add it to the optimizer's parameters, or make it a constant.",
    )
    OUTSIDE_SUBLAYERS = (
        "That belongs to the model itself, and {optimizer} was given only the model's layers.",
        "Give the optimizer the whole model's parameters(), or freeze what is meant to stay.",
    )
    FORGOTTEN = (
        "Those layers still have their initial values, and come after all that {optimizer} holds.",
        "Give them to the optimizer too, or freeze them to say that this is meant.",
    )


class LeftOut(NamedTuple):
    """Why a parameter is not in `optimizer`, and the line to change."""

    omission: Omission
    optimizer: OptimizerHistory
    stack: RawStack


def find_left_out(
    history: TrainingHistory, optimizer: OptimizerHistory
) -> dict[ParameterHistory, LeftOut]:
    """Among the parameters that the latest pass reached."""
    strays = [it for it in history.reached if it.optimizer is None and it.passes >= ENOUGH_STEPS]
    if not (strays := [it for it in strays if it.stands_still]):
        return {}
    reader, found = history.reader, dict[ParameterHistory, tuple[Omission, RawStack]]()
    models = [(model, _members(history, reader.tensors_of(model))) for model in reader.models()]
    in_use = {it for _, members in models for it in members}
    idle = _idle_since(optimizer, history.passes - max(it.passes for it in strays))
    stale = [it for it in idle if it not in in_use]
    for _, members in models:
        own = [it for it in strays if it in members]
        is_partly_held = any(it.optimizer is optimizer for it in members)
        if stale and (is_partly_held or _shapes(own) <= _shapes(stale)):
            found |= {it: (Omission.REPLACED, _made_again(it, stale[0])) for it in own}
        elif len(idle) == len(optimizer.parameters) and _shapes(own) == _shapes(idle):
            found |= dict.fromkeys(own, (Omission.OTHER_MODEL, optimizer.line))
        elif is_partly_held:
            late = (it for it in own if optimizer.came_before(it.made))
            found |= {it: (Omission.MADE_LATE, _made(it)) for it in late}
    for model, members in models:
        if all(it.optimizer is optimizer or not it.passes for it in members):
            hidden = _unregistered(history, model, strays)
            found |= {it: (Omission.UNREGISTERED, stack) for it, stack in hidden}
    loose = [it for it in strays if it not in found and history.names.known(it.node).isidentifier()]
    if loose and _shapes(loose) <= _shapes(stale):
        found |= {it: (Omission.REPLACED, _made_again(it, stale[0])) for it in loose}
    else:  # An input may ask for a gradient too, but is not made as a parameter.
        found |= {it: (Omission.LOOSE, optimizer.line) for it in loose if it.made}
    if not found and _are_forgotten(history, optimizer, strays, models):
        found = dict.fromkeys(strays, (Omission.FORGOTTEN, optimizer.line))
    elif not found and _are_outside_sublayers(history, optimizer, strays):
        found = dict.fromkeys(strays, (Omission.OUTSIDE_SUBLAYERS, optimizer.line))
    ordered = ((it, *found[it]) for it in reversed(strays) if it in found)
    return {it: LeftOut(why, optimizer, stack or optimizer.line) for it, why, stack in ordered}


def _idle_since(optimizer: OptimizerHistory, number: int) -> list[ParameterHistory]:
    """The optimizer's parameters that have had no gradient since backward pass `number`."""
    return [
        it
        for it in optimizer.parameters
        if it.is_trainable and it.last_pass <= number and (it.passes or not it.has_had_gradient)
    ]


def _made(parameter: ParameterHistory) -> RawStack:
    return parameter.made.stack if parameter.made else []


def _made_again(new: ParameterHistory, old: ParameterHistory) -> RawStack:
    """The outermost line that made `new` and not `old`: the second call of a builder, say."""
    stack = _made(new)
    pairs = zip(reversed(stack), reversed(_made(old)), strict=False)
    shared = sum(
        1 for _ in takewhile(lambda pair: stack_key([pair[0]]) == stack_key([pair[1]]), pairs)
    )
    return stack[-shared - 1 :]


def _members(history: TrainingHistory, tensors: Iterable[object]) -> set[ParameterHistory]:
    return set(filter(None, map(history.get, tensors)))


def _shapes(parameters: Iterable[ParameterHistory]) -> Counter[tuple[int, ...]]:
    return Counter(it.layout[0] for it in parameters)


def _unregistered(
    history: TrainingHistory,
    model: object,
    strays: Sequence[ParameterHistory],
) -> Iterator[tuple[ParameterHistory, RawStack]]:
    """The strays that the model keeps out of sight, with the call that made what it keeps.

    Each is named by its path from the model.
    """
    reader, names = history.reader, history.names
    listed = ((path, history.get(tensor)) for path, tensor in reader.parameters(model))
    known = ((path, names.known(it.node)) for path, it in listed if it and it.optimizer)
    prefix = next((name.removesuffix(path) for path, name in known if name.endswith(path)), None)
    if prefix is None:
        return
    for path, tensor, kind in reader.unregistered(model):
        if (parameter := history.get(tensor)) is not None and parameter in strays:
            names.rename(parameter.node, f"{prefix.removesuffix('.')}.{path}")
            constructor = getattr(inspect.getattr_static(kind, "__init__"), "__code__", None)
            stack = _made(parameter)
            inside = [depth for depth, (code, _) in enumerate(stack) if code is constructor]
            yield parameter, stack[inside[-1] + 1 :] if inside else stack


def _are_outside_sublayers(
    history: TrainingHistory, optimizer: OptimizerHistory, strays: Sequence[ParameterHistory]
) -> bool:
    """Whether all are a model's own, as a learned temperature is, and all its layers do learn."""
    model, *others = {history.names.layer_of(it.node) for it in strays}
    held = [history.names.layer_of(it.node) for it in optimizer.parameters]
    is_inside = [layer.startswith((f"{model}.", f"{model}[")) for layer in held]
    return not others and model not in held and any(is_inside)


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
    if history.observed is None or not _follow_all(history.observed, strays, optimizer.parameters):
        return False
    in_layers = {it for model, members in models if reader.is_training(model) for it in members}
    if not in_layers.issuperset(history.reached) or not all(it.made for it in strays):
        return False
    layers = {history.names.layer_of(it.node) for it in strays}
    if any(history.names.layer_of(it.node) in layers for it in optimizer.parameters):
        return False
    writes = (reader.last_write(tensor) for it in strays if (tensor := it.tensor()) is not None)
    inside = (op.name for stack in filter(None, writes) for op in reader.ops.enclosing(stack))
    return not any(name.endswith("state_dict") for name in inside)


def _follow_all(
    backward: PassRecord, strays: Sequence[ParameterHistory], held: Sequence[ParameterHistory]
) -> bool:
    """Whether each stray works on what `held` gave, and none of those on what a stray gave."""
    users = consumers(backward)

    def after(parameters: Sequence[ParameterHistory]) -> set[GraphNode]:
        return set(breadth_first([it.node for it in parameters], lambda node: users.get(node, ())))

    def is_used_in(parameter: ParameterHistory, nodes: set[GraphNode]) -> bool:
        direct = users.get(parameter.node, [])
        moved = (it for it in direct if "view" in it.op.roles or it.op.name == "cast")
        return not nodes.isdisjoint([*direct, *(user for it in moved for user in users[it])])

    after_held, after_strays = after(held), after(strays)
    return all(is_used_in(it, after_held) for it in strays) and not any(
        is_used_in(it, after_strays) for it in held
    )
