"""Whole models follow real Paddle's losses from the same weights, eagerly and translated."""

import functools
from importlib import import_module

import numpy as np
import pytest

import sot_notebook
import sot_notebook.engine as engine
from tests.nn.models import attending_decoder, lstm_tagger, residual_cnn, small_gpt

STEPS = 20

each_model = pytest.mark.parametrize(
    "build", [residual_cnn, small_gpt, lstm_tagger, attending_decoder]
)


@functools.cache
def first_weights(build):
    engine.seed(0)
    return {name: p.numpy() for name, p in build(engine)[0].named_parameters()}


def losses(module, build, wrap=lambda model: model):
    """One for each training step, then one in evaluation mode."""
    model, optimizer, batches = build(module)
    for name, parameter in model.named_parameters():
        parameter.set_value(first_weights(build)[name])
    batches = [[module.to_tensor(array) for array in batch] for batch in batches]
    forward, found = wrap(model), []
    for step in range(STEPS):
        loss = forward(*batches[step % len(batches)])
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        found.append(float(loss))
    model.eval()
    return [*found, float(forward(*batches[0]))]


@functools.cache
def eager_losses(build):
    return losses(engine, build)


@pytest.mark.paddle
@each_model
def test_follows_paddle(build):
    real = losses(import_module("paddle"), build)
    assert real[STEPS - 2] < 0.7 * real[0]
    np.testing.assert_allclose(eager_losses(build), real, rtol=1e-4)


@each_model
def test_to_static_gives_the_same_losses_from_one_graph_a_mode(build):
    with sot_notebook.record(on="engine") as trace:
        translated = losses(engine, build, engine.jit.to_static)
    np.testing.assert_allclose(translated, eager_losses(build), rtol=1e-5)
    assert (trace.breaks, trace.fallbacks) == ((), ())
    assert 1 <= len(trace.graphs) <= 2
    assert trace.cache_hits == STEPS + 1 - len(trace.graphs)
