# expect: clean
# The slope is infinite at 0, and a hook replaces it before it reaches the parameter.
weight = paddle.to_tensor([0.0, 4.0], stop_gradient=False)
weight.register_hook(lambda grad: paddle.where(paddle.isfinite(grad), grad, paddle.zeros_like(grad)))
paddle.sqrt(weight).sum().backward()
