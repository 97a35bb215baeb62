# expect: clean
# Attention pooling with -inf written in place on padded positions, after the temperature.
query = paddle.to_tensor([0.3, -0.2], stop_gradient=False)
temperature = paddle.to_tensor(0.7, stop_gradient=False)
tokens = paddle.arange(18.0).reshape([3, 3, 2]) / 10
padded = paddle.arange(3).unsqueeze(0) >= paddle.to_tensor([[3], [1], [2]])
scores = ((tokens @ query) / temperature).clone()
scores.masked_fill_(padded, float("-inf"))
weights = paddle.nn.functional.softmax(scores, axis=-1)
(((weights.unsqueeze(-1) * tokens).sum(axis=1) - 0.5) ** 2).mean().backward()
