"""A leaf keeps a new gradient without copying it, and a cleared one is made when it is read."""

import numpy as np

import sot_notebook.engine as paddle


def leaf():
    return paddle.to_tensor([1.0, 2.0], stop_gradient=False)


def test_leaves_that_get_one_gradient_do_not_share_it():
    a, b = leaf(), leaf()
    ((a + b) * 3).sum().backward()
    a.grad.zero_()
    assert b.grad.tolist() == [3, 3]


def test_a_gradient_from_the_user_stays_the_users():
    x, seed, replacement = leaf(), paddle.ones([2]), paddle.ones([2])
    x.backward(seed)
    x.backward(seed)
    y = leaf()
    y.register_hook(lambda gradient: replacement)
    for _ in range(2):
        (y * 5).sum().backward()
    assert x.grad.tolist() == y.grad.tolist() == [2, 2]
    assert seed.tolist() == replacement.tolist() == [1, 1]


def test_a_cleared_gradient_reads_as_zeros_and_then_accumulates():
    x = leaf()
    (x * x).sum().backward()
    kept = x.grad
    x.clear_gradient()
    x.clear_gradient()
    zeros = x.grad
    assert zeros is x.grad and zeros.tolist() == [0, 0] and kept.tolist() == [2, 4]
    (x * 3).sum().backward()
    assert zeros.tolist() == [3, 3]


def test_a_cleared_gradient_that_nobody_read_is_replaced():
    x = leaf()
    for _ in range(2):
        x.clear_gradient()
        (x * x).sum().backward()
    assert x.grad.tolist() == [2, 4]
    x.clear_gradient()
    x.clear_gradient(False)
    assert x.grad is None


def test_momentum_goes_on_with_a_cleared_gradient():
    x = leaf()
    optimizer = paddle.optimizer.Momentum(1.0, 0.5, parameters=[x])
    x.sum().backward()
    optimizer.step()
    optimizer.clear_grad()
    optimizer.step()
    np.testing.assert_array_equal(x.numpy(), [-0.5, 0.5])
