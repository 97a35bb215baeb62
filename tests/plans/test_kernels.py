"""A kernel must give exactly what the ops give one by one."""

import os
import subprocess
import sys

import numpy as np
import pytest

import sot_notebook.engine as paddle
from sot_notebook.engine.kernels.cpu import threads
from sot_notebook.engine.ops.table import OPS
from tests.plans.running import Planned, assert_same_as_a_plan, bits, leaf

F = paddle.nn.functional

pytestmark = pytest.mark.usefixtures("compiling")

EDGES = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 1e-45, -1e-40, 3e38, 88.7, 88.8, -103.9]
ATTRIBUTES = {"scale": 0.3, "bias": -1.7, "divisor": 3.0, "exponent": 3}
ELEMENTWISE = sorted(name for name, op in OPS.items() if op.fuses and op.kernel)


def values(dtype, seed):
    rng = np.random.default_rng(seed)
    edges = np.repeat(EDGES, len(EDGES)) if seed % 2 else np.tile(EDGES, len(EDGES))
    spread = rng.standard_normal(2400) * 10.0 ** rng.integers(-3, 3, 2400)
    return paddle.to_tensor(np.concatenate([edges, spread]).astype(dtype))


def fused(function, *tensors):
    planned = Planned(function)
    result = planned(*tensors)
    assert planned.reasons("forward") == [""]
    return result


def assert_same_in_one_kernel(function, *tensors):
    planned = Planned(function)
    assert bits(planned(*tensors)) == bits(function(*tensors))
    assert planned.reasons("forward") == [""]
    assert len(planned.kernels) == 1


def check_op(name, dtype):
    op = OPS[name]
    inputs = [values(dtype, seed) for seed in range(len(op.inputs))]
    if name == "where":
        inputs[0] = inputs[0] > 0
    attrs = {attribute: ATTRIBUTES[attribute] for attribute in op.attributes}
    assert_same_in_one_kernel(lambda *xs: op(*xs[:-1], xs[-1] * 1.0, **attrs), *inputs)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_every_op_that_fuses(name):
    check_op(name, "float32")


@pytest.mark.parametrize("name", ["scale", "exp", "tanh", "log1p", "rsqrt", "less_than", "relu"])
def test_float64(name):
    check_op(name, "float64")


def test_a_product_and_a_sum_are_rounded_apart():
    x, y = values("float32", 0), values("float32", 1)
    assert_same_in_one_kernel(lambda x, y: (x * y + x) ** 2 * 1e30 - y / 3, x, y)


def test_calls_within_calls():
    x = values("float32", 0)
    assert_same_in_one_kernel(lambda x: (x.tanh().exp() + x.sin()).log() * x.sigmoid(), x)


@pytest.mark.parametrize("shape", [(3, 5, 16), (2, 1025), (7, 2048), (1, 40)])
def test_rows_columns_and_single_elements(shape):
    shapes = shape, shape[-1:], (*shape[:-1], 1), ()
    tensors = [paddle.randn(list(each)) for each in shapes]
    function = lambda x, row, column, one: ((x + row) * column).tanh() - one  # noqa: E731
    assert bits(fused(function, *tensors)) == bits(function(*tensors))


@pytest.mark.parametrize("size", [257, 5000, 70_001])
def test_the_sum_of_everything(size):
    assert_same_in_one_kernel(lambda x: (x * x).sum(), paddle.randn([size]))
    assert_same_in_one_kernel(lambda x: (x * x).mean(keepdim=True), paddle.randn([2, size]))


@pytest.mark.parametrize("width", [16, 130, 256, 4096])
def test_the_sums_of_rows(width):
    x = paddle.randn([3, 4, width])
    assert_same_in_one_kernel(lambda x: (x * x).sum(-1), x)
    assert_same_in_one_kernel(lambda x: (x * x).mean(-1, keepdim=True), x)
    assert_same_in_one_kernel(lambda x: (x * x).sum(-1), paddle.full([2, width], -0.0))


ROWS = {
    "softmax": lambda x, row: F.softmax(x * 0.3 + row),
    "log_softmax": lambda x, row: F.log_softmax(x + row) * 2,
    "layer_norm": lambda x, row: F.layer_norm(x + row, x.shape[-1:], *[row.detach()] * 2),
    "bias_and_gelu": lambda x, row: F.gelu(x + row),
}


@pytest.mark.parametrize("name", ROWS)
def test_a_row_op_is_one_kernel_with_its_neighbours_each_way(name):
    planned = assert_same_as_a_plan(ROWS[name], leaf(0, [2, 9, 40]), leaf(1, [40]))
    assert len(planned.kernels) == 2


def test_cross_entropy_is_one_kernel_with_the_bias_each_way():
    labels = paddle.to_tensor([3, 0, 39, 7, 7])
    planned = assert_same_as_a_plan(
        lambda x, row, labels: F.cross_entropy(x + row, labels, ignore_index=7, reduction="sum"),
        *(leaf(0, [5, 40]), leaf(1, [40]), labels),
    )
    assert ["exp" in name and "add" in name for name in planned.kernels] == [True, True]


def test_the_gradients_of_slices_are_put_together_in_one_array():
    planned = assert_same_as_a_plan(lambda x: (y := x * 2)[0] * y[1] * -0.0 + y[2], leaf())
    (backward,) = [each.text for each in planned.journal.sources if "backward" in each.name]
    assert backward.count("assemble") == 1 and "embed" not in backward


def test_attention_with_a_mask():
    def attend(q, k):
        return F.scaled_dot_product_attention(q, k, k, is_causal=True)

    planned = assert_same_as_a_plan(attend, leaf(0, [2, 16, 2, 8]), leaf(1, [2, 16, 2, 8]))
    assert any("exp" in name for name in planned.kernels)


@pytest.mark.parametrize("name", ROWS)
def test_the_same_description_gives_cuda_kernels(backend, name):
    planned = assert_same_as_a_plan(ROWS[name], leaf(0, [3, 16], "gpu"), leaf(1, [16], "gpu"))
    kernels = [source for source in planned.journal.sources if "fused" in source.name]
    assert [(each.device, "cuda." in each.text) for each in kernels] == [("cuda", True)] * 2


def test_threads_share_the_work_without_changing_it(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    team = threads.PoolTeam()
    monkeypatch.setattr(team, "work_per_thread", 1)
    monkeypatch.setattr(threads, "team", lambda: team)
    x, row = paddle.randn([7, 1500]), paddle.randn([1500])
    assert_same_in_one_kernel(lambda x: (x * x).sum(), x)
    assert_same_in_one_kernel(lambda x, row: F.softmax(x + row), x, row)


ON_THREADS = """
import numpy as np
import sot_notebook.engine as paddle
from sot_notebook.engine.kernels import compiling
from sot_notebook.engine.kernels.cpu import threads

x, team, shares = paddle.randn([300, 1001]), threads.team(), []
expected = paddle.nn.functional.gelu(x).numpy()
compiling.WORK_BEFORE_ANY = compiling.WORK_BEFORE_EACH = -1
run, team.run = team.run, lambda *details: (shares.append(len(details[1])), run(*details))
print(np.array_equal(paddle.nn.functional.gelu(x).numpy(), expected), *shares)
"""


@pytest.mark.skipif(os.cpu_count() < 2, reason="it needs two cores")
def test_the_threads_that_this_numpy_offers():
    environment = {**os.environ, "OMP_NUM_THREADS": "2"}
    printed = subprocess.check_output([sys.executable, "-c", ON_THREADS], env=environment)
    assert printed.split() == [b"True", b"2"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x.T * 2 + 1).sum(0),
        lambda x: x[:, ::2] * 2 + 1,
        lambda x: x[::-1] * 2 + 1,
        lambda x: (x.astype("float16") * 3 + 1).astype("float32"),
        lambda x: (x * 2).astype("float64") + x,
        lambda x: (x * 2 + 1).sum(0),
        lambda x: (x[:1] * 2 + 1) * x,
        lambda x: (x * 2 + x[0]).sum(),
        lambda x: (x.reshape([2, 300]) * 2).sum(-1),
        lambda x: x[:0] * 2 + 1,
        lambda x: x.abs() ** 0.5 + 1,
        lambda x: paddle.nn.functional.gelu(x.astype("float64") + 1),
    ],
)
def test_what_no_kernel_covers_runs_as_usual(function):
    x = paddle.randn([20, 30])
    assert bits(fused(function, x)) == bits(function(x))


def test_an_error_is_the_usual_one():
    with pytest.raises(ValueError, match=r"add\(float32\[2, 3\], float32\[4\]\)"):
        Planned(lambda x, y: x * 2 + y)(paddle.ones([2, 3]), paddle.ones([4]))
