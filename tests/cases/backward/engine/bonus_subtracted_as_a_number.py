# expect: nograd
# An entropy bonus is subtracted from the loss as a float.
policy, model = paddle.nn.Linear(2, 2), paddle.nn.Linear(2, 1)
x = paddle.eye(2)
bonus = policy(x).square().mean().item()  # <- origin
(model(x).square().mean() - 0.01 * bonus).backward()
