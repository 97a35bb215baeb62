# expect: raises
# A hook on a parameter fails. The nearest forward line is the op that used the parameter.
weight = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
weight.register_hook(lambda grad: grad.no_such_method())
x = paddle.to_tensor([3.0, 4.0])
product = weight * x  # <- origin
paddle.tanh(product).sum().backward()
