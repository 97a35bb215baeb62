"""The float32 functions that we compute ourselves, against float64."""

import math

import numpy as np
import pytest

import sot_notebook.engine as paddle
from sot_notebook.engine.nn import functional as F

LARGE = 1 << 17
EDGES = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45, -1e-40, 1e-20, 9.1, -20.0, 3e38, -3e38]


def sweep():
    magnitudes = np.concatenate([np.geomspace(1e-37, 30, LARGE), np.linspace(0.01, 10, LARGE)])
    return np.concatenate([magnitudes, -magnitudes]).astype("float32")


def test_a_large_tanh_is_within_three_steps_and_never_beyond_one():
    x = sweep()
    ours, true = paddle.to_tensor(x).tanh().numpy(), np.tanh(x.astype("float64"))
    assert (abs(ours - true) / np.spacing(abs(true).astype("float32"))).max() <= 3
    assert abs(ours).max() == 1
    assert (ours[: len(x) // 2] == -ours[len(x) // 2 :]).all()


def test_a_large_tanh_has_the_edges_of_a_small_one():
    x = np.resize(np.float32(EDGES), LARGE)
    ours, true = paddle.to_tensor(x).tanh().numpy(), np.tanh(x)
    np.testing.assert_allclose(ours, true, rtol=2e-7, atol=2e-45)
    assert (np.signbit(ours) == np.signbit(true)).all()


def test_a_large_tanh_keeps_its_name_and_its_gradient():
    x = paddle.to_tensor(sweep(), stop_gradient=False)
    y = x.tanh()
    assert y.grad_fn.name() == "TanhGradNode"
    y.sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), np.cosh(sweep().astype("float64")) ** -2, atol=4e-7)


def test_gelu_and_its_slope_are_as_good_as_float32_allows():
    x = paddle.to_tensor(sweep()[::16], stop_gradient=False)
    y = F.gelu(x)
    y.sum().backward()
    wide = x.numpy().astype("float64")
    cdf = np.vectorize(math.erfc)(wide / -math.sqrt(2)) / 2
    slope = cdf + wide * np.exp(-wide * wide / 2) / math.sqrt(2 * math.pi)
    assert (abs(y.numpy() - wide * cdf) / abs(wide)).max() < 2e-7
    assert abs(x.grad.numpy() - slope).max() < 3e-7


@pytest.mark.parametrize("approximate", [False, True])
def test_gelu_makes_no_nan_of_a_finite_number(approximate):
    x = paddle.to_tensor([3e38, -3e38, 20.0, -20.0, np.inf, np.nan], stop_gradient=False)
    y = F.gelu(x, approximate)
    np.testing.assert_array_equal(y.numpy(), np.float32([3e38, 0, 20, 0, np.inf, np.nan]))
    y.sum().backward()
    np.testing.assert_array_equal(x.grad.numpy()[:4], [1, 0, 1, 0])
