"""Draws cannot equal Paddle's, so they are held to their distributions."""

import numpy as np
import pytest

import sot_notebook.engine as paddle

N = [40_000]
UNIT = 12**-0.5


@pytest.fixture(autouse=True)
def seeded():
    paddle.seed(0)


DRAWS = {
    "rand": (lambda: paddle.rand(N), "float32", 0.5, UNIT),
    "rand_like": (lambda: paddle.rand_like(paddle.zeros(N, "float64")), "float64", 0.5, UNIT),
    "uniform": (lambda: paddle.uniform(N, "bfloat16", -1, 1), "bfloat16", 0, 2 * UNIT),
    "uniform_": (lambda: paddle.zeros(N).uniform_(2, 5), "float32", 3.5, 3 * UNIT),
    "randn": (lambda: paddle.randn(N, "float16"), "float16", 0, 1),
    "randn_like": (lambda: paddle.randn_like(paddle.zeros(N)), "float32", 0, 1),
    "standard_normal": (lambda: paddle.standard_normal(N), "float32", 0, 1),
    "normal": (lambda: paddle.normal(3, 2, N), "float32", 3, 2),
    "normal of tensors": (lambda: paddle.normal(paddle.ones(N), 0.5), "float32", 1, 0.5),
    "normal_": (lambda: paddle.zeros(N).normal_(1, 2), "float32", 1, 2),
    "randint": (lambda: paddle.randint(2, 4, N), "int64", 2.5, 0.5),
    "bernoulli": (lambda: paddle.bernoulli(paddle.full(N, 0.2)), "float32", 0.2, 0.4),
    "multinomial": (
        lambda: paddle.multinomial(paddle.to_tensor([0, 4.0, 1]), N[0], True),
        "int64",
        1.2,
        0.4,
    ),
    "multinomial, no replacement": (
        lambda: paddle.multinomial(paddle.to_tensor([0, 4.0, 1]).tile([*N, 1]), 2)[:, 0],
        "int64",
        1.2,
        0.4,
    ),
}


@pytest.mark.parametrize(("draw", "dtype", "mean", "std"), DRAWS.values(), ids=DRAWS)
def test_distribution(draw, dtype, mean, std):
    drawn = draw()
    assert (drawn.dtype.name, drawn.shape) == (dtype, N)
    values = drawn.numpy().astype(float)
    assert (values.mean(), values.std()) == pytest.approx((mean, std), abs=0.03 * std)


def test_randperm_shuffles_every_index():
    order = paddle.randperm(50).tolist()
    assert order != sorted(order) == list(range(50))


def test_a_seed_or_a_saved_state_repeats_the_draws():
    first, saved, second = paddle.rand([3]), paddle.get_rng_state(), paddle.rand([3])
    assert first.tolist() != second.tolist()
    paddle.seed(0)
    assert paddle.rand([3]).tolist() == first.tolist()
    paddle.randn([9])
    paddle.set_rng_state(saved)
    assert paddle.rand([3]).tolist() == second.tolist()


def test_numpys_generator_is_left_alone():
    before = np.random.get_state()[1].tolist(), np.random.get_state()[2]
    paddle.seed(5)
    paddle.randn([3])
    assert (np.random.get_state()[1].tolist(), np.random.get_state()[2]) == before


def test_multinomial_refuses_too_few_possible_outcomes():
    with pytest.raises(ValueError, match="at least 2 above zero"):
        paddle.multinomial(paddle.to_tensor([0.0, 1.0]), 2)
