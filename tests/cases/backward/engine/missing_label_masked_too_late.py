# expect: nonfinite
# The missing label is masked out of the loss, but only after it was squared.
model = paddle.nn.Linear(2, 1)
y = paddle.to_tensor([[0.3], [float("nan")], [1.5]])
error = model(paddle.ones([3, 2])) - y
squared = error**2  # <- origin
paddle.where(paddle.isnan(y), paddle.zeros_like(y), squared).mean().backward()
