# expect: clean
# Missing labels are selected away before anything is computed from them.
model = paddle.nn.Linear(2, 1)
y = paddle.to_tensor([[0.3], [float("nan")], [1.5]])
error = model(paddle.ones([3, 2])) - y
(paddle.where(paddle.isnan(y), paddle.zeros_like(y), error) ** 2).mean().backward()
