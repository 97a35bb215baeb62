# expect: nonfinite
# A mask written into a position bias empties a row. Its NaN is replaced, but not in the gradient.
scores = paddle.to_tensor([[1.0, 0.0], [1.0, 2.0]], stop_gradient=False)
bias = paddle.to_tensor([[0.0, -0.5], [-0.5, 0.0]])
bias[0] = float("-inf")
weights = paddle.nn.functional.softmax(scores + bias)  # <- origin
cleaned = paddle.where(paddle.isnan(weights), paddle.zeros_like(weights), weights)
(cleaned * scores).sum().backward()
