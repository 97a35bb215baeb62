"""The GPU's generator."""

import math

import numpy as np
import pytest

import sot_notebook.engine as paddle
from sot_notebook.engine.core.state import state


@pytest.fixture(autouse=True)
def _on_gpu(backend):
    paddle.set_device("gpu")
    paddle.seed(5)


def test_it_is_philox():
    """The first words of the published answer for a zero key and counter."""
    paddle.seed(0)
    assert paddle.rand([], "float64").item() == (0x6627E8D5_E169C58D >> 11) / 2**53


@pytest.mark.parametrize(
    ("draw", "cdf"),
    [
        (lambda n: paddle.rand([n]), lambda x: x),
        (lambda n: paddle.randn([n]), lambda x: (1 + math.erf(x / math.sqrt(2))) / 2),
        (lambda n: paddle.randint(-500, 500, [n]), lambda x: (x + 500) / 1000),
    ],
)
def test_draws_follow_their_distribution(draw, cdf):
    shares = np.sort([cdf(x) for x in draw(2000).tolist()])
    assert 0 <= shares[0] <= shares[-1] < 1
    # The Kolmogorov-Smirnov bound at 1%.
    assert np.abs(shares - np.arange(2000) / 2000).max() < 1.63 / math.sqrt(2000)


def test_a_seed_repeats_a_run_and_each_draw_is_new():
    first, second = paddle.rand([4]).tolist(), paddle.rand([4]).tolist()
    paddle.seed(5)
    assert paddle.rand([4]).tolist() == first
    assert not set(first) & set(second)


def test_a_draw_can_be_undone(monkeypatch):
    monkeypatch.setattr(state, "undo", [])
    drawn = paddle.randn([3]).tolist()
    (undo,) = state.undo
    undo()
    assert paddle.randn([3]).tolist() == drawn


def test_dropout_draws_where_its_input_is():
    x = paddle.ones([40])
    expected = paddle.nn.functional.dropout(x).tolist()
    paddle.set_device("cpu")
    paddle.seed(5)
    assert paddle.nn.functional.dropout(x).tolist() == expected
    assert set(expected) == {0, 2}
