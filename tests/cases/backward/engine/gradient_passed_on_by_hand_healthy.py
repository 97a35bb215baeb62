# expect: clean
# The graph is cut on purpose, and the gradient is carried over the cut by a second call.
encoder, head = paddle.nn.Linear(2, 2), paddle.nn.Linear(2, 1)
features = encoder(paddle.eye(2))
boundary = features.detach()
boundary.stop_gradient = False
head(boundary).square().mean().backward()
features.backward(boundary.grad)
