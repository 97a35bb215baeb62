"""An update that runs as one kernel gives the bits of its ops."""

from functools import partial

import pytest

import sot_notebook.engine as paddle
from sot_notebook.engine.core import observers
from sot_notebook.engine.optimizer import SGD, Adam, AdamW, Momentum, RMSProp, base, formulas
from sot_notebook.engine.regularizer import L1Decay
from tests.plans.running import bits, leaf

OPTIMIZERS = {
    "sgd": partial(SGD, weight_decay=0.1),
    "momentum": partial(Momentum, use_nesterov=True),
    "adam": partial(Adam, amsgrad=True),
    "adamw": AdamW,
    "rmsprop": partial(RMSProp, centered=True, momentum=0.5),
}


@pytest.fixture
def fused_updates(compiling, monkeypatch):
    monkeypatch.setattr(base, "SMALLEST_FUSED", 1)
    updates, compute = [], formulas.Sheet.compute
    monkeypatch.setattr(formulas.Sheet, "compute", lambda *a: updates.append(1) or compute(*a))
    return updates


def train(make, shape=(5, 70), place="cpu"):
    weight, schedule = leaf(0, shape, place), paddle.optimizer.lr.ExponentialDecay(0.1, 0.7)
    optimizer, states = make(schedule, parameters=[weight]), []
    for step in range(3):
        weight.grad = leaf(step + 1, shape, place).detach()
        optimizer.step()
        schedule.step()
        states += optimizer.state_dict().values()
    tensors = [weight, *(each for each in states if isinstance(each, paddle.Tensor))]
    return weight.inplace_version, [bits(tensor) for tensor in tensors]


def train_op_by_op(*arguments):
    with observers.observing(observers.Observer()):
        return train(*arguments)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_weights_and_every_saved_state(fused_updates, name):
    assert train(OPTIMIZERS[name]) == train_op_by_op(OPTIMIZERS[name])
    assert len(fused_updates) == 3


def test_on_the_gpu(fused_updates, backend):
    assert train(AdamW, (2, 3), "gpu") == train_op_by_op(AdamW, (2, 3), "gpu")
    assert len(fused_updates) == 3


def test_another_penalty_runs_op_by_op(fused_updates):
    make = partial(SGD, weight_decay=L1Decay(0.1))
    assert train(make) == train_op_by_op(make)
    assert not fused_updates


def test_a_fused_update_makes_a_saved_weight_stale(fused_updates):
    weight = leaf()
    loss = (weight * weight).sum()
    loss.backward(retain_graph=True)
    SGD(0.1, [weight]).step()
    with pytest.raises(RuntimeError, match="changed in place at test_optimizers"):
        loss.backward()
    assert fused_updates
