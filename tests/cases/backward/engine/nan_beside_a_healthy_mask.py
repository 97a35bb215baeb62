# expect: nonfinite
# A healthy causal mask, and a score that was already NaN.
x = paddle.to_tensor([[1.0, 0.0], [0.0, 0.0], [1.0, 1.0]], stop_gradient=False)
future = paddle.triu(paddle.full([3, 3], float("-inf")), diagonal=1)
length = x.abs().sum(axis=1, keepdim=True)
unit = x / length  # <- origin
weights = paddle.nn.functional.softmax(unit @ unit.T + future)
(weights @ x).sum().backward()
