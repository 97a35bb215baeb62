"""What has no counterpart on Paddle's CPU build to compare with: draws, extremes and errors."""

import math
import re

import numpy as np
import pytest

import sot_notebook.engine as paddle
import sot_notebook.engine.nn.functional as F
from sot_notebook.engine import nn
from sot_notebook.engine.core.state import state

INF, NAN = math.inf, math.nan


def leaf(data, dtype="float32"):
    return paddle.to_tensor(data, dtype, stop_gradient=False)


def test_dropout_keeps_the_mean_and_masks_the_gradient_alike():
    paddle.seed(0)
    x = leaf(np.ones(10_000))
    out = nn.Dropout(0.25)(x)
    out.sum().backward()
    assert sorted(set(out.tolist())) == pytest.approx([0, 4 / 3])
    assert float(out.mean()) == pytest.approx(1, abs=0.03)
    assert x.grad.tolist() == out.tolist()
    assert F.dropout(leaf([INF, 1]), 1).tolist() == [0, 0]


def test_dropout2d_drops_whole_channels():
    paddle.seed(0)
    totals = nn.Dropout2D()(paddle.ones([4, 8, 3, 3])).sum([2, 3])
    assert set(totals.flatten().tolist()) == {0, 18}


def test_draws_and_running_statistics_can_be_undone():
    norm, x = nn.BatchNorm1D(3), paddle.randn([8, 3])
    undo = state.undo = []
    try:
        first = F.dropout(norm(x))
    finally:
        state.undo = None
    assert norm._mean.tolist() != [0, 0, 0]
    for restore in reversed(undo):
        restore()
    assert (norm._mean.tolist(), norm._variance.tolist()) == ([0, 0, 0], [1, 1, 1])
    assert F.dropout(norm(x)).tolist() == first.tolist()


def test_rms_norm_is_its_formula():
    x = np.random.default_rng(0).normal(size=(2, 5))
    expected = x / np.sqrt((x**2).mean(1, keepdims=True) + 0.1)
    np.testing.assert_allclose(F.rms_norm(leaf(x), 5, eps=0.1).numpy(), expected, 1e-5)


def test_a_size_may_be_a_tensor():
    size = paddle.shape(paddle.ones([3, 5]))
    assert F.interpolate(paddle.ones([1, 1, 2, 2]), size).shape == [1, 1, 3, 5]


def test_gelu_is_accurate_across_float32():
    x = np.concatenate([np.linspace(-9, 9, 40_001), [-3e38, 3e38, 1e-30]]).astype("float32")
    exact = np.array([v * math.erfc(-v / math.sqrt(2)) / 2 for v in x.tolist()])
    assert (abs(F.gelu(paddle.to_tensor(x)).numpy() - exact) <= 2e-7 * abs(x)).all()


@pytest.mark.parametrize("function", [F.relu, F.leaky_relu, F.elu, F.gelu, F.silu, F.softplus])
def test_activations_pass_on_nan_and_inf(function):
    np.testing.assert_array_equal(function(leaf([NAN, INF])).numpy(), [NAN, INF])


def test_relu_stops_a_bad_gradient_where_it_is_flat():
    x = leaf([-1, 0, 1])
    F.relu(x).backward(paddle.to_tensor([NAN, INF, INF]))
    assert x.grad.tolist() == [0, 0, INF]


def test_cross_entropy_is_exact_for_distant_and_masked_logits():
    logits = leaf([[0, 200, -INF], [-INF, -INF, -INF]])
    loss = F.cross_entropy(logits, paddle.to_tensor([0, -100]), reduction="sum")
    loss.backward()
    assert (float(loss), logits.grad.tolist()) == (200, [[-1, 1, 0], [0, 0, 0]])


def test_label_smoothing_leaves_out_ignored_rows():
    logits, labels = paddle.randn([3, 4]), paddle.to_tensor([1, 3, 0])
    smoothed = F.cross_entropy(logits, labels, ignore_index=3, label_smoothing=0.1)
    alone = F.cross_entropy(logits[::2], labels[::2], label_smoothing=0.1)
    assert float(smoothed) == pytest.approx(float(alone))


def test_a_certain_and_wrong_probability_costs_100():
    assert F.binary_cross_entropy(leaf([0, 1]), leaf([1, 1]), reduction="none").tolist() == [100, 0]


def test_norms_survive_a_variance_beyond_float16():
    x = leaf([[-3000, 1000, 2000]], "float16")
    out = F.layer_norm(x, 3)
    out[0, 0].backward()
    np.testing.assert_allclose(out.numpy(), [[-1.389, 0.463, 0.926]], 2e-3)
    assert x.grad.isfinite().all() and x.grad.abs().max() > 0


def test_a_reversed_short_sequence_has_the_gradient_of_its_given_state():
    """Paddle's CPU kernel is no oracle here: it disagrees with its own finite differences."""
    paddle.seed(0)
    gru = nn.GRU(4, 3, direction="bidirect").astype("float64")
    inputs = paddle.randn([2, 5, 4], "float64"), paddle.randn([2, 2, 3], "float64")
    weight = gru.weight_hh_l0_reverse

    def total():
        return sum(part.sum() for part in gru(*inputs, paddle.to_tensor([5, 2])))

    before = total()
    before.backward()
    weight.set_value(weight.numpy() + 1e-7)
    assert float(weight.grad.sum()) == pytest.approx(float(total() - before) / 1e-7, 1e-4)


def test_nodes_have_paddles_names():
    x = leaf([[1, 2]])
    functions = F.relu, F.gelu, F.softmax, F.log_softmax, lambda x: F.layer_norm(x, 2)
    names = [function(x).grad_fn.name().removesuffix("GradNode") for function in functions]
    assert names == ["Relu", "Gelu", "Softmax", "LogSoftmax", "LayerNorm"]


@pytest.mark.parametrize(
    ("source", "kind", "message"),
    [
        ("F.embedding(ids - 1, x)", IndexError, "-1 is not between 0 and 1"),
        ("F.cross_entropy(x, ids + 2)", IndexError, "3 is not between 0 and 2"),
        ("F.cross_entropy(x, x)", ValueError, "label must have shape [2], but it has [2, 3]"),
        ("F.cross_entropy(x, x[:, 0])", TypeError, "must be integers"),
        ("F.mse_loss(x, x, 'avg')", ValueError, "reduction must be one of 'mean', 'sum', 'none'"),
        ("F.binary_cross_entropy(x, x[0])", ValueError, "shape [2, 3], but label has [3]"),
        ("F.softmax(x, 2)", ValueError, "there is no axis 2"),
        ("F.pad(x, [3, 0], 'reflect')", ValueError, "Cannot reflect 3 elements of an axis of 3"),
        ("nn.Linear(2, 3)(x)", ValueError, "x has 3 columns but y has 2 rows"),
        ("nn.Conv2D(3, 4, 3)(image)", ValueError, "x has 2 channels"),
        ("nn.Conv2D(2, 4, 5)(image)", ValueError, "window of [5, 5] does not fit"),
        ("nn.Conv2D(2, 4, 3)(x)", ValueError, "expected the axes NCHW"),
        ("nn.Conv2D(3, 4, 3, groups=2)", ValueError, "groups=2 must divide"),
        ("nn.MaxPool2D(0)(image)", ValueError, "kernel_size must be a positive number"),
        ("nn.BatchNorm2D(3)(image)", ValueError, "one value for each channel"),
        ("nn.LayerNorm(2)(x)", ValueError, "ends in [2], but got [2, 3]"),
        ("nn.LSTM(3, 2)(x[None], (x, x))", ValueError, "expected a state of shapes"),
        ("nn.MultiHeadAttention(5, 2)", ValueError, "num_heads=2 must divide embed_dim=5"),
        ("nn.Dropout(2)", ValueError, "p must be between 0 and 1"),
        (
            "nn.Sequential(nn.ReLU)",
            TypeError,
            "Sequential expected a Layer, but got the class ReLU",
        ),
        ("nn.Linear(1, 1, 0.5)", TypeError, "Expected a ParamAttr"),
    ],
)
def test_bad_input_names_its_cause(source, kind, message):
    scope = {"x": paddle.ones([2, 3]), "image": paddle.ones([1, 2, 4, 4]), "ids": paddle.arange(2)}
    with pytest.raises(kind, match=re.escape(message)):
        eval(source, globals(), scope)
