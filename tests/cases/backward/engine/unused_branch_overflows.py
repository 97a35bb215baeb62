# expect: nonfinite
# A positive feature map; the branch that where() throws away overflows.
log_gain = paddle.to_tensor([0.0, 0.0, 0.0], stop_gradient=False)
z = paddle.to_tensor([[-1.0, 0.5, 120.0], [2.0, -3.0, 4.0]]) * paddle.exp(log_gain)
below = paddle.exp(z)  # <- origin
above = z + 1.0
features = paddle.where(z < 0, below, above)
(features * paddle.exp(-paddle.arange(3.0))).mean().backward()
