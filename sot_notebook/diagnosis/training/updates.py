"""Measures how far parameters move, from samples of their elements and with no full copy."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from sot_notebook.diagnosis.events import Array
from sot_notebook.diagnosis.tensor_reader import TensorReader
from sot_notebook.diagnosis.training.records import ParameterHistory, Update

_INTERVAL = 100
"""Late in a run, the update of one step in so many is measured. That takes two samples."""


def is_due(count: int, early: int) -> bool:
    return count <= early or count % _INTERVAL in (_INTERVAL - 1, 0)


def counts_until_due(count: int) -> int:
    """Late in a run, how many more steps or passes go by before the next that is measured."""
    return max(_INTERVAL - 2 - count % _INTERVAL, 0)


def measure_updates(
    reader: TensorReader,
    parameters: Iterable[ParameterHistory],
    clock: tuple[object, int],
    after_step: bool,
) -> dict[ParameterHistory, Update]:
    """Sample the parameters. Give the updates of those that were sampled one tick of `clock` ago.

    `after_step`, their gradients are sampled too, to tell which elements should have moved.
    """
    alive = ((it, it.tensor()) for it in parameters)
    tensors = {it: t for it, t in alive if t is not None and reader.is_readable(t)}
    held = ((it, reader.gradient(t)) for it, t in tensors.items() if after_step)
    gradients = {it: gradient for it, gradient in held if gradient is not None}
    samples = reader.sample([*tensors.values(), *gradients.values()])
    slopes = dict(zip(gradients, samples[len(tensors) :], strict=True))
    updates = {}
    for parameter, values in zip(tensors, samples, strict=False):
        movement = parameter.movement
        before, (counter, count) = movement.values, movement.clock
        movement.values, movement.clock = values, clock
        if before is None or before.shape != values.shape or not values.size:
            continue
        changed = before != values
        movement.comparisons += 1
        movement.has_changed |= bool(changed.any())
        if (slope := slopes.get(parameter)) is not None and slope.shape == values.shape:
            _count_pushes(parameter, slope != 0, changed)
        if count == clock[1] - 1 if counter is clock[0] else clock[1] == 1:
            updates[parameter] = _update(before, values, math.prod(parameter.layout[0]))
    return updates


def relative_size(updates: Sequence[Update]) -> float | None:
    """The norm of the change over that of the values before it. None if those were all 0."""
    size = sum(update.squared_size for update in updates)
    return math.sqrt(sum(update.squared_change for update in updates) / size) if size else None


def _count_pushes(parameter: ParameterHistory, pushed: Array, changed: Array) -> None:
    movement = parameter.movement
    if count := int(np.count_nonzero(pushed)):
        movement.had_gradient = True
        if parameter.rate:
            movement.pushes += 1
            movement.pushed += count
            movement.moved += int(np.count_nonzero(pushed & changed))


def _update(before: Array, after: Array, size: int) -> Update:
    with np.errstate(all="ignore"):
        old = before.astype(np.float64)
        change, share = after - old, size / before.size
        return Update(float(change @ change) * share, float(old @ old) * share)
