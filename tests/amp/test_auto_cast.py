"""`auto_cast` and `decorate`. Paddle's CPU build casts nothing, so PyTorch is the oracle."""

from importlib import import_module

import numpy as np
import pytest

import sot_notebook
import sot_notebook.engine as paddle
from sot_notebook.engine import amp, nn
from sot_notebook.engine.core.state import state


def dtype_of(source, **settings):
    x = paddle.ones([2, 2])
    scope = {
        "F": nn.functional,
        "x": x,
        "h": x.astype("float16"),
        "image": paddle.ones([1, 2, 3, 3]),
    }
    with amp.auto_cast(**settings):
        return eval(source, globals(), scope).dtype.name


@pytest.mark.parametrize(
    ("source", "o1", "o2"),
    [
        ("x @ x", "float16", "float16"),
        ("paddle.einsum('ij,jk', x, x)", "float16", "float16"),
        ("nn.Linear(2, 2)(x)", "float16", "float16"),
        ("nn.Conv2D(2, 2, 3)(image)", "float16", "float16"),
        ("nn.BatchNorm1D(2)(h)", "float16", "float16"),
        ("nn.BatchNorm1D(2).eval()(h)", "float16", "float16"),
        ("F.relu(h) * 2", "float16", "float16"),
        ("paddle.maximum(h, paddle.to_tensor(0.5))", "float16", "float16"),
        ("h + x", "float32", "float32"),
        ("h.exp()", "float32", "float16"),
        ("h.sum()", "float32", "float16"),
        ("F.softmax(h)", "float32", "float16"),
        ("nn.LayerNorm(2)(h)", "float32", "float16"),
        ("F.cross_entropy(h, paddle.arange(2))", "float32", "float16"),
        ("F.embedding(paddle.arange(2), h)", "float32", "float32"),
        ("x.astype('float64') @ x.astype('float64')", "float64", "float64"),
        ("paddle.arange(2).sum()", "int64", "int64"),
    ],
)
def test_each_op_runs_in_the_precision_of_its_list(source, o1, o2):
    assert (dtype_of(source), dtype_of(source, level="O2")) == (o1, o2)


def test_settings_change_the_lists():
    assert dtype_of("x + x", custom_white_list={"elementwise_add"}) == "float16"
    assert dtype_of("h @ h", custom_black_list=["matmul_v2"]) == "float32"
    assert dtype_of("h + x", level="O2", use_promote=False) == "float16"
    assert dtype_of("F.relu(x @ x)", level="OD") == "float32"
    assert dtype_of("x @ x", dtype="bfloat16") == "bfloat16"
    assert dtype_of("x @ x", enable=False) == dtype_of("x @ x", level="O0") == "float32"


@pytest.mark.paddle
def test_the_black_list_is_paddles():
    from sot_notebook.engine.amp.casting import settings_for
    from sot_notebook.engine.amp.names import op_names

    real = import_module("paddle").amp
    for level in "O1", "O2":
        ours = settings_for(True, None, None, level, "float16", True)
        assert ours.white <= op_names(real.white_list()["float16"][level])
        assert ours.black <= op_names(real.black_list()["float16"][level])


def test_modes_nest_decorate_and_end_with_an_error():
    x = paddle.ones([1, 1])

    @amp.auto_cast(dtype="bfloat16")
    def square():
        return x @ x

    with pytest.raises(KeyError), amp.auto_cast():
        with amp.auto_cast(enable=False):
            found = [x @ x, square()]
        found.append(x @ x)
        raise KeyError
    assert [t.dtype.name for t in found] == ["float32", "bfloat16", "float16"]
    assert state.amp is None


def test_a_translated_function_follows_the_modes_inside_and_outside_it():
    @paddle.jit.to_static
    def products(x):
        with amp.auto_cast(custom_black_list=["tanh"], dtype="bfloat16"):
            inner = x @ x
        return inner, x @ x

    x, found = paddle.ones([1, 1]), []
    with sot_notebook.record(on="engine") as trace:
        for enable in False, True, False, True:
            with amp.auto_cast(enable):
                found.append([t.dtype.name for t in products(x)])
    assert found == [["bfloat16", "float32"], ["bfloat16", "float16"]] * 2
    assert (trace.breaks, trace.fallbacks) == ((), ()) and trace.cache_hits >= 2


def test_float16_overflows_where_bfloat16_only_rounds():
    x = paddle.full([1, 1], 301.0)
    with amp.auto_cast():
        assert float(x @ x) == np.inf
    with amp.auto_cast(dtype="bfloat16"):
        assert float(x @ x) == 90112


@pytest.mark.torch
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_rounding_is_pytorchs(dtype):
    torch = import_module("torch")
    # Sums of a few products of half-precision numbers this close in size are exact in float32.
    arrays = np.random.default_rng(0).uniform(1, 2, (3, 2, 2)).astype("float32")
    ours = [paddle.to_tensor(array, stop_gradient=False) for array in arrays]
    theirs = [torch.tensor(array, requires_grad=True) for array in arrays]
    with amp.auto_cast(dtype=dtype), torch.autocast("cpu", getattr(torch, dtype)):
        mine, real = (a @ b @ c for a, b, c in (ours, theirs))
    for result in mine, real:
        (result * 3).sum().backward()
    assert mine.astype("float32").tolist() == real.float().tolist()
    assert [t.grad.tolist() for t in ours] == [t.grad.tolist() for t in theirs]


def test_running_statistics_stay_in_float32():
    norm = nn.BatchNorm1D(1, momentum=0.0)
    with amp.auto_cast(level="O2", use_promote=False):
        norm(paddle.to_tensor([[-1000.0], [1000.0]]))
    assert norm._variance.tolist() == [1e6]


def test_decorate_spares_norms_and_excluded_layers():
    model = nn.Sequential(nn.Linear(1, 1), nn.LayerNorm(1), nn.Linear(1, 1), nn.Embedding(1, 1))
    assert amp.decorate(model) is model and model[0].weight.dtype is paddle.float32
    amp.decorate(model, level="O2", dtype="bfloat16", excluded_layers=[model[2], nn.Embedding])
    assert [layer.weight.dtype.name for layer in model] == ["bfloat16", *["float32"] * 3]


@pytest.mark.parametrize(("master_weight", "expected"), [(None, 0.99), (False, 1)])
def test_master_weights_keep_updates_too_small_for_float16(master_weight, expected):
    layer = nn.Linear(1, 1, nn.initializer.Constant(1), False)
    optimizer = paddle.optimizer.SGD(1e-4, layer.parameters())
    layer, optimizer = amp.decorate(layer, optimizer, "O2", master_weight=master_weight)
    for _ in range(100):
        with amp.auto_cast(level="O2"):
            layer(paddle.ones([1])).backward()
        optimizer.step()
        optimizer.clear_grad()
    assert layer.weight.dtype is paddle.float16
    assert float(layer.weight) == pytest.approx(expected, abs=5e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"level": "O3"}, "level must be one of"),
        ({"dtype": "float32"}, "dtype must be one of 'float16', 'bfloat16'"),
        ({"custom_white_list": "exp"}, "Expected a list of op names"),
        ({"custom_white_list": ["sum"], "custom_black_list": ["reduce_sum"]}, "sum cannot be on"),
    ],
)
def test_bad_settings_name_their_cause(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        amp.auto_cast(**settings)
