# expect: nonfinite
# A gradient penalty takes the root of a slope that is exactly zero.
weight = paddle.to_tensor([0.0, 0.0], stop_gradient=False)
x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
(slope,) = paddle.grad(paddle.tanh(x * weight).sum(), x, create_graph=True)
length = paddle.sqrt((slope * slope).sum())  # <- origin
((length - 1.0) ** 2).backward()
