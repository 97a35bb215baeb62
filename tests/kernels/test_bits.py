"""A kernel must give exactly what the ops give one by one."""

import numpy as np
import pytest

import sot_notebook.engine as paddle
import sot_notebook.engine.nn.functional  # noqa: F401  It declares ops.
from sot_notebook.engine.core.fusion import fused
from sot_notebook.engine.kernels.cpu import launcher
from sot_notebook.engine.ops.table import OPS

pytestmark = pytest.mark.usefixtures("compiling", "any_size")

EDGES = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 1e-45, -1e-40, 3e38, 88.7, 88.8, -103.9]
ATTRIBUTES = {"scale": 0.3, "bias": -1.7, "divisor": 3.0, "exponent": 3}
ELEMENTWISE = sorted(name for name, op in OPS.items() if op.fuses and op.kernel)


def values(dtype, seed):
    rng = np.random.default_rng(seed)
    edges = np.repeat(EDGES, len(EDGES)) if seed % 2 else np.tile(EDGES, len(EDGES))
    spread = rng.standard_normal(2400) * 10.0 ** rng.integers(-3, 3, 2400)
    return paddle.to_tensor(np.concatenate([edges, spread]).astype(dtype))


def bits(tensor):
    """Which NaN it is carries no meaning, but the sign of a zero does."""
    array = tensor.numpy()
    plain = array if array.dtype == bool else np.where(np.isnan(array), np.nan, array)
    return array.shape, array.dtype, plain.tobytes()


def assert_same_in_one_kernel(function, *tensors):
    journal = {}
    assert bits(fused(function, *tensors, journal=journal)) == bits(function(*tensors))
    assert len(journal) == 1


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


@pytest.mark.parametrize("size", [1, 7, 256, 257, 5000, 70_001])
def test_the_sum_of_everything(size):
    assert_same_in_one_kernel(lambda x: (x * x).sum(), paddle.randn([size]))
    assert_same_in_one_kernel(lambda x: (x * x).mean(keepdim=True), paddle.randn([2, size]))


@pytest.mark.parametrize("width", [1, 9, 130, 256])
def test_the_sums_of_rows(width):
    x = paddle.randn([3, 4, width])
    assert_same_in_one_kernel(lambda x: (x * x).sum(-1), x)
    assert_same_in_one_kernel(lambda x: (x * x).mean(-1, keepdim=True), x)
    assert_same_in_one_kernel(lambda x: (x * x).sum(-1), paddle.full([2, width], -0.0))


def test_threads_share_the_work_without_changing_it(monkeypatch):
    monkeypatch.setattr(launcher, "WORK_PER_THREAD", 1)
    monkeypatch.setattr(launcher, "_thread_count", lambda: 5)
    x, row = paddle.randn([7, 1500]), paddle.randn([1500])
    assert_same_in_one_kernel(lambda x: (x * x).sum(), x)
    assert_same_in_one_kernel(lambda x, row: (x + row).exp(), x, row)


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
        fused(lambda x, y: x * 2 + y, paddle.ones([2, 3]), paddle.ones([4]))
