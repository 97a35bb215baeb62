# expect: nograd
# Features were detached in order to plot them, and the head takes the detached ones.
encoder, head = paddle.nn.Linear(2, 3), paddle.nn.Linear(3, 1)
optimizer = paddle.optimizer.SGD(0.1, parameters=[*encoder.parameters(), *head.parameters()])
for _ in range(3):
    features = paddle.tanh(encoder(paddle.ones([4, 2])))
    spread = features.detach().std()
    features = features.detach()  # <- origin
    ((head(features) - 1.0) ** 2).mean().backward()
    optimizer.step()
