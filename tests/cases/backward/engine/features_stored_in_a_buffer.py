# expect: nograd
# Features are stored in a preallocated buffer, and the head reads the buffer.
encoder, head = paddle.nn.Linear(2, 2), paddle.nn.Linear(2, 1)
buffer = paddle.zeros([2, 2])
features = encoder(paddle.eye(2))
buffer.set_value(features)  # <- origin
head(buffer).square().mean().backward()
