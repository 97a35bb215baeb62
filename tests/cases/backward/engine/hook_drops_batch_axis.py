# expect: raises
# A hook meant to record a per-feature gradient also returns it, with the batch axis gone.
saliency = {}
weight = paddle.to_tensor([[0.6, -0.4], [0.2, 0.9]], stop_gradient=False)
x = paddle.to_tensor([[1.0, 2.0], [0.5, -1.0], [2.0, 0.0]])
first = paddle.tanh(x @ weight)
second = paddle.tanh(first @ weight)  # <- origin
third = paddle.tanh(second @ weight)
first.register_hook(lambda grad: saliency.update(first=grad.abs()))
second.register_hook(lambda grad: saliency.setdefault("second", grad.abs().mean(axis=0)))
third.sum().backward()
