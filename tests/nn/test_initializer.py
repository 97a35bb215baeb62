from importlib import import_module

import numpy as np
import pytest

import sot_notebook.engine as engine
from sot_notebook.engine import nn

QUANTILES = [0.02, 0.2, 0.5, 0.8, 0.98]


def drawn(module, source):
    module.seed(0)

    def filled(initializer, shape=(100, 200)):
        return module.create_parameter(list(shape), "float32", default_initializer=initializer)

    scope = {**vars(module.nn), **vars(module.nn.initializer), "filled": filled}
    return np.quantile(eval(source, scope).numpy(), QUANTILES)


@pytest.mark.paddle
@pytest.mark.parametrize(
    "source",
    [
        "filled(Constant(0.3))",
        "filled(Uniform(-0.5, 2.0))",
        "filled(Normal(1.0, 2.0))",
        "filled(TruncatedNormal(0.5, 1.0, -1.0, 1.0))",
        "filled(TruncatedNormal(std=0.02))",
        "filled(XavierNormal(gain=2.0))",
        "filled(XavierUniform(), [30, 70, 3, 3])",
        "filled(KaimingNormal())",
        "filled(KaimingNormal(mode='fan_out'), [30, 70, 3, 3])",
        "filled(KaimingUniform(None, 0.5, 'leaky_relu'))",
        "filled(Orthogonal(2.0))",
        "Linear(100, 200).weight",
        "Embedding(100, 200).weight",
        "Conv2D(40, 100, 3, groups=2).weight",
        "Conv2DTranspose(40, 60, 3).weight",
        "LSTM(100, 50).weight_ih_l0",
    ],
)
def test_draws_have_paddles_distribution(source):
    real = drawn(import_module("paddle"), source)
    np.testing.assert_allclose(drawn(engine, source), real, atol=0.04 * abs(real).max())


@pytest.mark.parametrize("shape", [[3, 5], [5, 3]])
def test_orthogonal_is_orthonormal(shape):
    weight = nn.Linear(*shape, nn.initializer.Orthogonal()).weight.numpy()
    np.testing.assert_allclose(np.linalg.svd(weight, compute_uv=False), 1, 1e-5)


def test_param_attr_names_fills_and_freezes():
    attr = engine.ParamAttr("gain", nn.initializer.Assign([[1, 2]]), trainable=False)
    layer = nn.Linear(1, 2, attr)
    assert (layer.weight.name, layer.weight.tolist()) == ("gain", [[1, 2]])
    assert layer.weight.stop_gradient and not layer.bias.stop_gradient
    assert layer.bias.name == f"{layer.full_name()}.b_0"
