# expect: clean
# One backbone is frozen; another runs under no_grad and is left out of the optimizer.
frozen, fixed, head = paddle.nn.Linear(2, 2), paddle.nn.Linear(2, 2), paddle.nn.Linear(2, 1)
for parameter in frozen.parameters():
    parameter.stop_gradient = True
optimizer = paddle.optimizer.SGD(0.1, parameters=head.parameters())
for _ in range(2):
    with paddle.no_grad():
        features = fixed(paddle.eye(2))
    head(frozen(features)).square().mean().backward()
    optimizer.step()
