"""Tensors as values: interchange, errors, views and writes."""

import copy
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

import sot_notebook.engine as paddle
from sot_notebook.engine.core.state import state
from sot_notebook.engine.core.tensor import Parameter


def test_importing_loads_nothing_slow():
    slow = {"IPython", "numba", "ml_dtypes"}
    code = f"import sys, sot_notebook.engine; print({slow} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_repr_is_paddles():
    assert repr(paddle.to_tensor([[1.5, 2], [3, 4]], "bfloat16", stop_gradient=False)) == (
        "Tensor(shape=[2, 2], dtype=bfloat16, place=Place(cpu), stop_gradient=False,\n"
        "       [[1.5, 2. ],\n"
        "        [3. , 4. ]])"
    )
    assert f"{paddle.to_tensor(1.5)} {paddle.to_tensor([0.25]):.1e}" == "1.5 2.5e-01"


def test_numpy_interchange_copies_both_ways():
    array = np.ones(2)
    tensor = paddle.to_tensor(array)
    array[0] = tensor.numpy()[1] = np.asarray(tensor)[1] = 5
    assert (tensor.tolist(), tensor.dtype) == ([1, 1], paddle.float64)
    assert (array * tensor).tolist() == [5, 1]
    assert (np.float64(2) * tensor.astype("float32")).dtype is paddle.float32
    assert paddle.to_tensor([tensor[0], tensor[1]]).tolist() == [1, 1]


def test_a_tensor_is_hashable_and_unequal_to_other_things():
    tensor = paddle.ones([2])
    assert {tensor: 1}[tensor] == 1
    assert tensor not in (None, "text")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_an_independent_leaf(duplicate):
    original = Parameter(paddle.ones([2], "bfloat16"), name="w")
    twin = duplicate(original)
    twin.fill_(3)
    twin.sum().backward()
    assert (type(twin), twin.name, twin.dtype) == (Parameter, "w", paddle.bfloat16)
    assert (twin.grad.tolist(), original.grad, original.tolist()) == ([1, 1], None, [1, 1])


def test_ops_are_silent_and_leave_numpys_error_state_alone():
    zero = paddle.zeros([2])
    zero.stop_gradient = False
    with warnings.catch_warnings(), np.errstate(all="raise"):
        warnings.simplefilter("error")
        (zero / zero + zero.log() + paddle.full([2], 1e9, "float16")).sum().backward()
        paddle.zeros([1], "float16").copy_(paddle.to_tensor([1e9]))
        with pytest.raises(FloatingPointError):
            np.zeros(1) / 0
    assert zero.grad.isnan().all()


def test_half_precision_rounds_and_overflows_but_sums_in_float32():
    assert (paddle.to_tensor([300.0], "float16") ** 2).item() == float("inf")
    assert (paddle.to_tensor([256.0], "bfloat16") + 1).item() == 256
    assert paddle.ones([4096, 2], "float16").sum(0).tolist() == [4096, 4096]
    assert (paddle.ones([1], "float16") + paddle.ones([1], "bfloat16")).dtype is paddle.float32


def test_the_default_dtype_governs_python_floats():
    paddle.set_default_dtype("float64")
    try:
        made = paddle.to_tensor(1.0), paddle.zeros([1]), paddle.rand([1])
    finally:
        paddle.set_default_dtype("float32")
    assert {tensor.dtype for tensor in made} == {paddle.float64}


ERRORS = {
    "x + P.ones([4])": (ValueError, "add(float32[2, 3], float32[4]): operands could not"),
    "x @ x": (ValueError, "matmul(float32[2, 3], float32[2, 3]): x has 3 columns but y has 2"),
    "x * i": (TypeError, "multiply(float32[2, 3], int64[3]): float32 and int64 are not promoted"),
    "i // (i - 1)": (ZeroDivisionError, "floor_divide(int64[3], int64[3]): integer division"),
    "i % 0": (ZeroDivisionError, "remainder(int64[3], int64[]): integer division"),
    "x[2]": (IndexError, "slice(float32[2, 3]): index 2 is out of bounds"),
    "P.gather(x, i)": (IndexError, "gather(float32[2, 3], int64[3]): index 2 is out of bounds"),
    "P.index_add(x, i, 0, x[0])": (IndexError, "index_add(float32[2, 3], float32[3], int64[3])"),
    "x[x]": (IndexError, "not float32[2, 3]"),
    "x[i > 0]": (IndexError, "The mask bool[3] does not match float32[2, 3]"),
    "x.reshape([4, -1])": (ValueError, "reshape(float32[2, 3]): cannot reshape"),
    "x.sum(2)": (ValueError, "sum(float32[2, 3]): there is no axis 2"),
    "x.split(2, 1)": (ValueError, "split(float32[2, 3]): axis 1 has size 3, unfit for 2"),
    "P.concat([x, x.T])": (ValueError, "concat(float32[2, 3], float32[3, 2])"),
    "P.einsum('ij,jk', x, x)": (ValueError, "j has sizes [2, 3]"),
    "x[0].add_(x)": (ValueError, "add_: the result, float32[2, 3], is not float32[3]"),
    "x.set_value(i)": (ValueError, "does not have the shape of float32[2, 3]"),
    "P.sqrt(4.0)": (TypeError, "sqrt: x must be a Tensor, not float"),
    "bool(x)": (ValueError, "one element, not shape [2, 3]"),
    "P.to_tensor([[1], [1, 2]])": (ValueError, "ragged"),
    "P.to_tensor('text')": (TypeError, "needs real numbers, not str"),
    "x.astype('complex64')": (TypeError, "'complex64' is not a dtype of this engine"),
}


@pytest.mark.parametrize("code", ERRORS)
def test_bad_input_names_the_op_and_operands(code):
    kind, text = ERRORS[code]
    with pytest.raises(kind) as caught:
        eval(code, {"P": paddle, "x": paddle.ones([2, 3]), "i": paddle.arange(3)})
    assert text in str(caught.value)


_PARTS = st.sampled_from([slice(None), slice(None, None, -1), [1, 0], [[0], [1]], [True, False]])
_ADVANCED = st.lists(_PARTS, min_size=1, max_size=3).map(tuple)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(basic_indices((2, 2, 2), allow_newaxis=True) | _ADVANCED)
def test_subscripts_read_and_write_as_numpys_do(key):
    array = np.arange(8.0).reshape(2, 2, 2)
    tensor = paddle.to_tensor(array)
    np.testing.assert_array_equal(tensor[key].numpy(), array[key], strict=True)
    tensor[key] = -tensor[key]
    array[key] = -array[key]
    np.testing.assert_array_equal(tensor.numpy(), array)


def test_views_share_elements_and_a_version_and_copies_do_not():
    base = paddle.zeros([2, 3])
    views = [base[0], base.T, base.reshape([6]), base.detach(), base.T[1:].unsqueeze(0)]
    copies = [base.T.reshape([6]), base.expand([2, 3]), base.flip(0), base[[0]], base.clone()]
    base[0].add_(paddle.ones([3]))
    assert [(t.inplace_version, t.max().item()) for t in views] == [(1, 1)] * 5
    assert [(t.inplace_version, t.max().item()) for t in copies] == [(0, 0)] * 5


def test_a_leaf_that_learns_is_written_only_outside_the_graph():
    leaf = paddle.to_tensor([1.0], stop_gradient=False)
    with pytest.raises(ValueError, match="scale_ cannot change a leaf"):
        leaf.scale_(2.0)
    with pytest.raises(ValueError, match="Item assignment cannot change a leaf"):
        leaf[0] = 2.0
    with paddle.no_grad():
        leaf.scale_(3.0)
    assert (leaf.item(), leaf.is_leaf, leaf.stop_gradient) == (3, True, False)


def test_undo_restores_elements_versions_graph_and_generator():
    leaf = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    result, plain = leaf.exp(), paddle.zeros([2])
    node, generator, before = result.grad_fn, paddle.get_rng_state(), result.tolist()
    state.undo = undo = []
    try:
        result.multiply_(paddle.rand([2])).unsqueeze_(0)
        plain[0] = leaf[1]
        leaf.stop_gradient = True
    finally:
        state.undo = None
    for restore in reversed(undo):
        restore()
    assert (result.tolist(), result.inplace_version, result.grad_fn) == (before, 0, node)
    assert (plain.tolist(), plain.stop_gradient) == ([0, 0], True)
    assert paddle.get_rng_state() == generator
    result.sum().backward()
    assert leaf.grad.tolist() == before
