# expect: clean
# The target network's value is subtracted, and the difference is squared.
online, target = paddle.nn.Linear(2, 1), paddle.nn.Linear(2, 1)
now, later, reward = paddle.eye(2), paddle.ones([2, 2]), paddle.ones([2, 1])
(online(now) - 0.9 * target(later).detach() - reward).square().mean().backward()
