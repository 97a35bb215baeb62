# expect: nograd
# One optimizer trains two towers, and the one that is subtracted was detached.
gain, cost = paddle.nn.Linear(2, 1), paddle.nn.Linear(2, 1)
optimizer = paddle.optimizer.SGD(0.1, parameters=[*gain.parameters(), *cost.parameters()])
x, y = paddle.eye(2), paddle.ones([2, 1])
spent = cost(x).detach()  # <- origin
(gain(x) - spent - y).square().mean().backward()
optimizer.step()
