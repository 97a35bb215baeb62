"""Runs functions as plans, and compares their bits with eager code's."""

import numpy as np

import sot_notebook.engine as paddle
from sot_notebook.engine.plans.plan import Journal
from sot_notebook.engine.plans.planner import Planner

SHAPE = 24, 32


class Planned:
    """A function of tensors under a planner, with no translator to hide a fault in that."""

    def __init__(self, function):
        def graph(*arguments):
            results = function(*arguments)
            return results if isinstance(results, tuple) else (results,)

        self.journal = Journal()
        self._planner = Planner(graph, self.journal)

    def __call__(self, *arguments):
        results = self._planner(*arguments)
        return results[0] if len(results) == 1 else tuple(results)

    def reasons(self, phase):
        """Why it ran op by op. An empty one stands for the plan."""
        return [reason for when, reason in self.journal.calls if when == phase]

    @property
    def kernels(self):
        return [source.name for source in self.journal.sources if "fused" in source.name]


def leaf(seed=0, shape=SHAPE, place="cpu"):
    data = np.random.default_rng(seed).standard_normal(shape, np.float32)
    return paddle.to_tensor(data, place=place, stop_gradient=False)


def bits(tensor):
    """Which NaN it is carries no meaning, but the sign of a zero does."""
    if tensor is None:
        return None
    array = tensor.numpy()
    plain = np.where(array != array, np.nan, array)
    return array.shape, array.dtype, tensor.stop_gradient, plain.tobytes()


def outcome(function, *tensors):
    """The bits of the results, and of the gradients that their sum of squares gives."""
    paddle.seed(5)
    for tensor in tensors:
        tensor.grad = None
    results = function(*tensors)
    results = results if isinstance(results, tuple) else (results,)
    # The first input is used again afterwards, so that a gradient is waiting for it.
    sum((each * each).sum() for each in (*results, tensors[0])).backward()
    return [bits(each) for each in (*results, *(tensor.grad for tensor in tensors))]


def assert_same_as_a_plan(function, *tensors):
    """Twice, since the first call of a plan is also the one that it is lowered and checked on."""
    planned = Planned(function)
    for inputs in (
        [x.detach().clone() * 0.5 if x.dtype.is_floating else x for x in tensors],
        tensors,
    ):
        for copy, original in zip(inputs, tensors, strict=True):
            copy.stop_gradient = original.stop_gradient
        assert outcome(planned, *inputs) == outcome(function, *inputs)
    assert planned.reasons("forward") == [""]
    assert planned.reasons("backward") in ([""], [])
    return planned
