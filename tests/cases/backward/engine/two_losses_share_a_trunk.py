# expect: raises
# Two heads are backpropagated one after the other through one trunk.
trunk, left, right = paddle.nn.Linear(2, 2), paddle.nn.Linear(2, 1), paddle.nn.Linear(2, 1)
hidden = trunk(paddle.ones([1, 2]))
shared = paddle.tanh(hidden)  # <- origin
first, second = left(shared).sum(), right(shared).sum()
first.backward()
second.backward()
