"""Each primitive's kernel against its NumPy form."""

import math

import numpy as np
import pytest

from sot_notebook.engine.kernels.scalar import Builder
from sot_notebook.engine.ops.dtypes import as_dtype, bool_, float16, float32
from sot_notebook.engine.ops.table import OPS
from tests.cuda import cases, comparing
from tests.cuda.cases import case, sample, twisted, uploaded
from tests.cuda.comparing import assert_same, on_cpu, on_gpu


def test_every_primitive_has_a_kernel_and_a_case(backend):
    generated = {op.name for op in cases.elementwise_ops()}
    assert set(OPS) - generated == set(backend.table.IMPLEMENTATIONS) - generated
    assert set(OPS) - generated <= {case.op for case in (*cases.EXACT, *cases.RANDOM)}


@pytest.mark.parametrize("case", cases.EXACT, ids=str)
def test_agrees_with_numpy(backend, case):
    comparing.check_case(backend, case)


@pytest.mark.parametrize("op", cases.elementwise_ops(), ids=lambda op: op.name)
def test_elementwise_ops_agree_in_every_type(backend, op):
    comparing.check_elementwise(backend, op)


@pytest.mark.parametrize(
    "case",
    [
        case("exp", sample(301)),
        case("sum", sample(2, 1027), axes=(1,), keepdim=False),
        case("sum", sample(35, 37), axes=(0,), keepdim=False),
        case("matmul", sample(67, 17), sample(17, 5), transpose_x=False, transpose_y=False),
    ],
    ids=str,
)
def test_blocks_of_full_size(backend, full_size_blocks, case):
    comparing.check_case(backend, case)


@pytest.mark.parametrize("call", comparing.LARGE, ids=lambda call: call[0])
def test_arrays_larger_than_the_grid(backend, call):
    if backend.runtime.SIMULATED:
        pytest.skip("needs a real GPU")
    comparing.check_large(backend, call)


@pytest.mark.parametrize("case", [each for each in cases.VIEWS if each.op == "reshape"], ids=str)
def test_reshape_is_a_view_where_numpys_is(backend, case):
    (x,), shape = case.arrays, case.attrs["shape"]
    held = uploaded(x)
    is_view = backend.run(OPS["reshape"], [held], case.attrs).buffer is held.buffer
    assert is_view == (x.size == 0 or np.shares_memory(x, x.reshape(shape)))


@pytest.mark.parametrize(
    "case",
    [
        case("add", sample(2), sample(3)),
        case("bitwise_and", sample(2), sample(2)),
        case("floor_divide", [4, 5], [2, 0]),
        case("remainder", [4, 5], 0),
        case("elementwise_pow", [4, 5], [1, -1]),
        case("matmul", sample(2, 3), sample(2, 3), transpose_x=False, transpose_y=False),
        case("max", sample(0, 2), axes=(0,), keepdim=False),
        case("reshape", sample(2, 3), shape=(4, -1)),
        case("transpose", sample(2, 3), perm=(0, 0)),
        case("expand", sample(2), shape=(3,)),
        case("slice", sample(2), region=(2, ...)),
        case("set_value", sample(2, 3), sample(2), region=(0, ...)),
        case("concat", sample(2, 3), sample(2, 1), axis=0, starts=(0, 2, 4)),
        case("full", shape=(-1,), value=0, dtype=float32),
        case("randint", shape=(1,), low=2, high=2, key=(1, 0)),
        case("nll_loss", sample(2, 3), [0, 1, 2], ignored=-100),
        case("embedding", sample(2, 3), sample(2)),
    ],
    ids=str,
)
def test_refuses_what_numpy_refuses(backend, case):
    with pytest.raises(Exception) as on_host:
        on_cpu(case)
    with pytest.raises(on_host.type):
        on_gpu(backend, case)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (case("gather", sample(2, 3), [0, -4, 9], axis=1), "index -4 is out of bounds for axis 1"),
        (case("scatter", sample(3), sample(), [3], axis=0, add=True), "index 3 is out of bounds"),
        (case("embedding", sample(2, 3), [1, -1]), "-1 is not between 0 and 1"),
        (case("nll_loss", sample(2, 3), [-100, 3], ignored=-100), "3 is not between 0 and 2"),
    ],
    ids=str,
)
def test_the_first_bad_index_is_named(backend, case, message):
    with pytest.raises(IndexError, match=message):
        on_gpu(backend, case)


def test_negation_keeps_the_sign_of_zero(backend):
    negated = on_gpu(backend, case("scale", np.zeros(1, "float32"), scale=-1.0, bias=0))
    assert np.signbit(negated).all()


def test_sizes_and_numbers_need_no_new_kernel(backend):
    def run(size, scale):
        on_gpu(backend, case("scale", sample(size, 3), scale=scale, bias=1.0))
        on_gpu(backend, case("add", sample(size, 3), sample(3)))
        return backend.elementwise._kernel.cache_info().misses

    assert run(2, 0.5) == run(5, 0.25)


def test_a_fused_expression_is_one_launch_with_several_outputs(backend):
    builder = Builder()
    x, y, rate = builder.input(float16), builder.input(float16), builder.input(float32)
    product = builder.apply(OPS["multiply"], [x, y], {}, float16)
    scaled = builder.apply(OPS["div_scale"], [product], {"divisor": rate}, float16)
    expression = builder.finish(scaled, builder.apply(OPS["isinf"], [product], {}, bool_))
    left, right = np.array([[300], [0.1]], "float16"), np.array([300, 3, -1], "float16")
    operands = [uploaded(left), uploaded(right), 1000.0]

    values, overflows = map(backend.download, backend.launch(expression, operands))

    # The product is rounded to float16 before it is divided, as when each op runs alone.
    with np.errstate(over="ignore"):
        assert_same(values, left * right / np.float16(1000))
    assert overflows.tolist() == [[True, False, False], [False] * 3]
    assert "v0 = to_float16(float32(x0 * x1))" in backend.source(expression, operands)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_half_conversions_are_exact(backend, name):
    """Values from the whole range, and those on and beside the tie between each and the next."""
    half = as_dtype(name).numpy
    bits = np.concatenate([np.arange(0, 1 << 16, 61), [1, 0x3FF, 0x400, 0x7BFF, 0x7F7F]])
    stored = bits.astype(np.uint16).view(half)
    with np.errstate(all="ignore"):
        ties = (stored.astype(float) + (bits + 1).astype(np.uint16).view(half).astype(float)) / 2
        ties = np.append(ties, [65520, math.inf]).astype("float32")
        wide = np.concatenate(
            [ties, np.nextafter(ties, np.float32(0)), ties * np.float32(1.0000002)]
        )
        for x, to in (stored, float32), (wide, as_dtype(name)):
            found = on_gpu(backend, case("cast", x, dtype=to))
            np.testing.assert_array_equal(found.astype(float), x.astype(to.numpy).astype(float))


@pytest.mark.parametrize("name", cases.FLOATS)
def test_the_scan_counts_and_measures(backend, name):
    x = twisted(3, 47, dtype=name)
    x[0, 5] = 0
    wide = x.astype(float)
    expected = 0, 0, 1, wide.sum(), (wide * wide).sum(), wide.max(), wide.min()
    assert backend.summarize(uploaded(x)) == pytest.approx(expected)

    x[1, 3], x[2, 46], x[2, 0] = math.nan, math.inf, -math.inf
    assert backend.summarize(uploaded(x)) == pytest.approx((1, 2, 1, *[math.nan] * 4), nan_ok=True)
