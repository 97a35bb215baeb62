from importlib import import_module

import numpy as np
import pytest

import sot_notebook
import sot_notebook.engine as paddle
from sot_notebook.engine import amp, nn
from sot_notebook.engine.optimizer import SGD
from tests.nn.models import lstm_tagger, residual_cnn, small_gpt


def one_weight():
    layer = nn.Linear(1, 1, nn.initializer.Constant(1), False)
    return layer, SGD(1.0, layer.parameters())


def step(scaler, layer, optimizer, slope, level="O1"):
    optimizer.clear_grad()
    with amp.auto_cast(level=level):
        loss = layer(paddle.ones([1])).astype("float32") * slope
    scaler.scale(loss).backward()
    scaler.minimize(optimizer)


@pytest.mark.torch
def test_the_scale_and_the_skips_follow_pytorchs():
    torch = import_module("torch")
    weight = torch.ones(1, 1, requires_grad=True)
    their_optimizer = torch.optim.SGD([weight], 1.0)
    theirs = torch.amp.GradScaler("cpu", growth_interval=2)
    ours, (layer, optimizer) = amp.GradScaler(incr_every_n_steps=2), one_weight()
    for slope in [4, 4, 4, 4, 0.5, 0.5, 0.5, 8, 0.25, 0.25]:
        step(ours, layer, optimizer, slope)
        their_optimizer.zero_grad()
        theirs.scale(weight.half().float().sum() * slope).backward()
        theirs.step(their_optimizer)
        theirs.update()
        assert ours.state_dict()["scale"] == theirs.get_scale()
        assert float(layer.weight) == weight.item()


@pytest.mark.parametrize(("enable", "expected"), [(True, 1e-8), (False, 0)])
def test_scaling_rescues_a_gradient_that_float16_would_lose(enable, expected):
    layer, optimizer = one_weight()
    step(amp.GradScaler(enable), layer, optimizer, 1e-8)
    assert float(layer.weight.grad) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("master_grad", "expected"), [(True, 1e-8), (False, 0)])
def test_master_grad_unscales_in_float32(master_grad, expected):
    layer, optimizer = amp.decorate(*one_weight(), "O2", master_grad=master_grad)
    scaler = amp.GradScaler()
    for _ in range(2):
        step(scaler, layer, optimizer, 1e-8, "O2")
        assert float(layer.weight.grad) == pytest.approx(expected, rel=1e-3)


def test_gradients_are_unscaled_once_and_stepped_once():
    (layer, optimizer), scaler = one_weight(), amp.GradScaler()
    scaler.scale(layer.weight.sum() * 0.25).backward()
    scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="already unscaled"):
        scaler.unscale_(optimizer)
    scaler.step(optimizer)
    with pytest.raises(RuntimeError, match="already stepped"):
        scaler.step(optimizer)
    assert float(layer.weight) == 0.75


def test_a_fixed_scale_needs_no_update():
    (layer, optimizer), scaler = one_weight(), amp.GradScaler(use_dynamic_loss_scaling=False)
    for slope in 0.25, np.inf, 0.25:
        optimizer.clear_grad()
        scaler.scale(layer.weight.sum() * slope).backward()
        scaler.step(optimizer)
    assert (float(layer.weight), scaler.state_dict()["scale"]) == (0.5, 65536)


def test_a_state_dict_carries_the_count_of_bad_steps():
    first, second = amp.GradScaler(decr_every_n_nan_or_inf=2), amp.GradScaler()
    step(first, *one_weight(), 4)
    assert first.state_dict()["scale"] == 65536
    second.load_state_dict(first.state_dict())
    step(second, *one_weight(), 4)
    assert second.state_dict()["scale"] == 32768


def test_a_skipped_step_is_no_finding():
    (layer, optimizer), scaler = one_weight(), amp.GradScaler()
    with sot_notebook.backward_debug(on="engine") as report:
        for _ in range(3):
            step(scaler, layer, optimizer, 1)
    assert (scaler.state_dict()["scale"], report.findings) == (32768, ())


@pytest.mark.parametrize("build", [residual_cnn, small_gpt, lstm_tagger])
def test_models_train_in_half_precision_as_in_float32(build):
    def losses(level, dtype="float16"):
        paddle.seed(0)
        model, optimizer, batches = build(paddle)
        amp.decorate(model, optimizer, "O2" if level == "O2" else "O1", dtype)
        scaler, found = amp.GradScaler(init_loss_scaling=256), []
        for _ in range(3):
            with amp.auto_cast(level=level, dtype=dtype):
                loss = model(*map(paddle.to_tensor, batches[0]))
            scaler.scale(loss).backward()
            scaler.minimize(optimizer, loss)
            optimizer.clear_grad()
            found.append(float(loss))
        return found

    exact = losses("O0")
    for rough in losses("O1"), losses("O2"), losses("O2", "bfloat16"):
        assert rough != exact and rough == pytest.approx(exact, 0.02)
