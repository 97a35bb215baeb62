# expect: nonfinite
# A hook rescales each gradient to unit length, and one is zero.
weight = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
hidden = weight * 3.0  # <- origin
hidden.register_hook(lambda grad: grad / grad.abs().sum())
(paddle.nn.functional.relu(-hidden)).sum().backward()
