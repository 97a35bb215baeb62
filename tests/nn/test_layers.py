"""Each built-in layer against real Paddle's, from the same weights."""

import inspect
import re
from importlib import import_module

import numpy as np
import pytest

import sot_notebook
import sot_notebook.engine as engine
from tests.engine.op_table import _rows
from tests.engine.test_ops import values, weighted_total

_rng = np.random.default_rng(3)
INPUTS = {
    "x": _rng.normal(size=(3, 4)) * 3,
    "y": _rng.normal(size=(3, 4)),
    "unit": _rng.uniform(0.1, 0.9, size=(3, 4)),
    "image": _rng.normal(size=(2, 4, 5, 6)),
    "words": _rng.normal(size=(3, 5, 4)),
    "memory": _rng.normal(size=(3, 2, 4)),
    "state": _rng.normal(size=(4, 3, 3)),
    "ids": np.array([2, 0, 1]),
    "lengths": np.array([5, 2, 3]),
    "earlier": np.tri(5, dtype=bool),
}

# The layer, then `@`, then its arguments.
ROWS = _rows("""
    ReLU() @ x ¦ ReLU6() @ x ¦ LeakyReLU(0.2) @ x ¦ PReLU(4) @ image ¦ ELU(0.5) @ x ¦ SELU() @ x
    GELU() @ x ¦ GELU(True) @ x ¦ Silu() @ x ¦ SiLU() @ x ¦ Swish() @ x ¦ Mish() @ x ¦ Tanh() @ x
    Softplus(2) @ x ¦ Softsign() @ x ¦ Hardswish() @ x ¦ Hardsigmoid() @ x ¦ Hardtanh(0, 2) @ x
    LogSigmoid() @ x ¦ Sigmoid() @ x ¦ Softmax(0) @ x ¦ LogSoftmax() @ x ¦ GLU() @ x
    Identity(1) @ x ¦ Linear(4, 2) @ words ¦ Linear(4, 2, bias_attr=False) @ x ¦ Flatten() @ image
    Embedding(3, 4, padding_idx=0) @ ids ¦ Dropout(0.0) @ x ¦ Dropout2D(0.0) @ image
    Pad2D([1, 0, 2, 1], "reflect") @ image ¦ Upsample(scale_factor=2, mode="bilinear") @ image
    Conv1D(5, 2, 3, padding=1) @ words ¦ Conv2D(4, 6, 3, 2, 1, groups=2, bias_attr=False) @ image
    Conv2D(4, 2, [2, 3], padding=1, padding_mode="replicate") @ image
    Conv2D(6, 2, 3, data_format="NHWC") @ image ¦ Conv2DTranspose(4, 2, 3, 2, 1, 1) @ image
    MaxPool1D(2) @ words ¦ MaxPool2D(3, 2, 1) @ image ¦ MaxPool2D(2) @ (image * 0)
    AvgPool1D(2) @ words ¦ AvgPool2D(3, 1, 1) @ image ¦ AdaptiveAvgPool1D(2) @ words
    AdaptiveAvgPool2D(1) @ image ¦ AdaptiveMaxPool2D(2) @ image
    BatchNorm1D(4) @ x ¦ BatchNorm1D(5) @ words ¦ BatchNorm2D(4, momentum=0.5) @ image
    LayerNorm(4) @ words ¦ LayerNorm([5, 4], bias_attr=False) @ words ¦ GroupNorm(2, 4) @ image
    CrossEntropyLoss(ignore_index=0) @ x, ids ¦ NLLLoss() @ x, ids ¦ MSELoss("sum") @ x, y
    L1Loss() @ x, y ¦ SmoothL1Loss(delta=2.0) @ x, y ¦ BCELoss() @ unit, unit.detach().round()
    BCEWithLogitsLoss() @ x, unit.detach() ¦ KLDivLoss("sum") @ x, unit.detach()
    MarginRankingLoss(0.5) @ x, y, y.detach().sign()
    MultiHeadAttention(4, 2) @ words ¦ MultiHeadAttention(4, 2) @ words, None, None, earlier
    MultiHeadAttention(4, 2, need_weights=True) @ words, memory, memory
    MultiHeadAttention(4, 2) @ words, None, None, None, layer(memory, cache=layer.gen_cache(x))[1]
    MultiHeadAttention(4, 1) @ words, None, None, None, layer.gen_cache(memory, memory, layer.StaticCache)
    TransformerEncoder(TransformerEncoderLayer(4, 2, 8, 0.0), 2) @ words, earlier
    TransformerEncoder(TransformerEncoderLayer(4, 2, 8, 0.0, "gelu", normalize_before=True), 1, LayerNorm(4)) @ words
    TransformerDecoder(TransformerDecoderLayer(4, 2, 8, 0.0), 2) @ words, memory, earlier
    TransformerDecoderLayer(4, 2, 8, 0.0, normalize_before=True) @ words, memory
    LSTM(4, 3) @ words ¦ LSTM(4, 3, 2, "bidirect") @ words, (state, state * 2)
    LSTM(4, 3, 2, "bidirect") @ words, None, lengths ¦ LSTM(4, 3, 4) @ words, (state, -state), lengths
    GRU(4, 3, 2, time_major=True) @ words ¦ GRU(4, 3, 2, "bidirect") @ words, None, lengths
    SimpleRNN(4, 3) @ words ¦ SimpleRNN(4, 3, activation="relu") @ words
    LSTMCell(4, 4) @ x ¦ LSTMCell(4, 4) @ x, (y, unit) ¦ GRUCell(4, 4) @ x, y
    SimpleRNNCell(4, 4) @ x ¦ SimpleRNNCell(4, 4, "relu") @ x, y ¦ RNN(GRUCell(4, 3)) @ words
    RNN(LSTMCell(4, 4), True) @ words, (x, y), lengths ¦ RNN(SimpleRNNCell(4, 2), time_major=True) @ words
    BiRNN(LSTMCell(4, 3), LSTMCell(4, 3)) @ words, None, lengths
    BiRNN(GRUCell(4, 4), SimpleRNNCell(4, 4)) @ words, (x, y)
    Transformer(4, 2, 2, 1, 8, 0.0) @ memory, words, None, layer.generate_square_subsequent_mask(5)
    Transformer(4, 1, 1, 1, 8, 0.0, normalize_before=True) @ words, memory, earlier
    TransformerEncoder(TransformerEncoderLayer(4, 2, 8, 0.0), 2) @ words, None, layer(memory, None, layer.gen_cache(x))[1]
    TransformerDecoder(TransformerDecoderLayer(4, 2, 8, 0.0), 2) @ words, memory, None, None, layer(memory, memory, cache=layer.gen_cache(memory))[1]
    BatchNorm(4) @ x ¦ BatchNorm(4, "relu", momentum=0.5) @ image ¦ InstanceNorm2D(4) @ image
    LayerNorm(4, eps=1e-3) @ x / 50 ¦ GroupNorm(2, 4, eps=0.5) @ image
    Sequential(Linear(4, 3), Tanh(), Sequential(("head", Linear(3, 2)))) @ x
""")  # noqa: E501


def build(module, row):
    return eval(row.partition(" @ ")[0], dict(vars(module.nn)))


def flattened(result):
    if isinstance(result, list | tuple):
        return [tensor for part in result for tensor in flattened(part)]
    return [result]


def inputs_for(module):
    return {
        name: module.to_tensor(value, "float32", stop_gradient=False)
        if value.dtype.kind == "f"
        else module.to_tensor(value)
        for name, value in INPUTS.items()
    }


def run(module, layer, row):
    """The outputs in training and in evaluation, the gradients, and the weights afterwards."""
    inputs, call = inputs_for(module), f"layer({row.partition(' @ ')[2]})"
    outputs = flattened(eval(call, {"layer": layer, **inputs}))
    weighted_total(module, outputs).backward()
    layer.eval()
    found = dict(enumerate(outputs + flattened(eval(call, {"layer": layer, **inputs}))))
    for name, tensor in [*inputs.items(), *layer.named_parameters()]:
        found[name] = tensor
        if tensor.grad is not None and tensor.grad.numpy().any():
            found[f"{name}.grad"] = tensor.grad
    return found


@pytest.mark.paddle
@pytest.mark.parametrize("row", ROWS)
def test_agrees_with_paddle(row):
    paddle = import_module("paddle")
    ours, theirs = build(engine, row), build(paddle, row)
    rng = np.random.default_rng(0)
    for (name, mine), (real_name, real) in zip(
        ours.named_parameters(), theirs.named_parameters(), strict=True
    ):
        assert (name, mine.shape, mine.trainable) == (real_name, list(real.shape), real.trainable)
        weights = rng.uniform(-0.7 * mine.trainable, 0.7, mine.shape).astype("float32")
        mine.set_value(weights)
        real.set_value(weights)
    mine, real = run(engine, ours, row), run(paddle, theirs, row)
    for key in mine.keys() | real.keys():
        if key in mine and key in real:
            assert (str(mine[key].dtype), mine[key].shape) == (
                str(real[key].dtype),
                real[key].shape,
            )
        np.testing.assert_allclose(
            *(values(side[key]) if key in side else 0 for side in (mine, real)),
            1e-4,
            1e-4,
            err_msg=key,
        )


@pytest.mark.parametrize("row", [*ROWS, "Dropout() @ x"])
def test_translates_to_one_graph(row):
    def calls(wrap):
        engine.seed(0)
        layer = build(engine, row)
        arguments = eval(f"[{row.partition(' @ ')[2]}]", {"layer": layer, **inputs_for(engine)})
        forward = wrap(lambda: layer(*arguments))
        tensors = flattened([forward(), forward(), layer.parameters()])
        return [tensor.tolist() for tensor in tensors]

    with sot_notebook.record(on="engine", fresh=True) as trace:
        translated = calls(engine.jit.to_static)
    assert translated == calls(lambda function: function)
    assert (trace.breaks, trace.fallbacks, trace.cache_hits) == ((), (), 1)


@pytest.mark.paddle
def test_paddles_recurrent_state_dict_loads():
    real = import_module("paddle").nn.LSTM(2, 3)
    ours = engine.nn.LSTM(2, 3)
    missing, _ = ours.set_state_dict({name: p.numpy() for name, p in real.state_dict().items()})
    assert not missing and ours.bias_hh_l0.tolist() == real.bias_hh_l0.tolist()


def test_every_layer_has_a_row():
    elsewhere = {"Layer", "LayerDict", "LayerList", "Parameter", "ParameterList", "RNNCellBase"}
    layers = {name for name in engine.nn.__all__ if name[0].isupper() and "Clip" not in name}
    assert layers - set(re.findall(r"(\w+)\(", " ".join(ROWS))) == elsewhere


@pytest.mark.paddle
@pytest.mark.parametrize(
    "module",
    re.findall(r"\S+", "nn nn.functional nn.initializer nn.utils optimizer optimizer.lr amp io"),
)
def test_positional_parameters_and_defaults_are_paddles(module):
    ours, theirs = import_module(f"{engine.__name__}.{module}"), import_module(f"paddle.{module}")
    # Base classes, and one that takes its default from a mode.
    exempt = {"Initializer", "Optimizer", "Layer", "RNNCellBase", "BatchNorm1D"}
    differing = {}
    for name in set(ours.__all__) - exempt:
        if not callable(getattr(ours, name)):
            continue
        try:
            mine, real = (
                [
                    (p.name, p.default)
                    for p in inspect.signature(getattr(side, name)).parameters.values()
                    if p.kind is p.POSITIONAL_OR_KEYWORD
                ]
                for side in (ours, theirs)
            )
        except ValueError:
            continue  # Written in C++, with no signature to read.
        if wrong := [pair for pair in zip(mine, real, strict=False) if pair[0] != pair[1]]:
            differing[name] = wrong[0]
    assert not differing, str(differing)
