# expect: nonfinite
# One label is missing, and nothing masks it.
model = paddle.nn.Linear(2, 1)
x = paddle.to_tensor([[1.0, 2.0], [0.5, 0.1], [3.0, 1.0]])
y = paddle.to_tensor([[0.3], [float("nan")], [1.5]])  # <- origin
centred = y - 0.5
paddle.nn.functional.mse_loss(model(x), centred).backward()
