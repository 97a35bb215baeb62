# expect: clean
# A logged precision is 0/0, and a running minimum starts at infinity. Neither feeds the loss.
model = paddle.nn.Linear(2, 1)
lowest = paddle.full([], float("inf"))
for _ in range(2):
    score = model(paddle.ones([3, 2]))
    positives = (score > 100).astype("float32").sum()
    precision = positives / positives
    loss = score.square().mean()
    lowest = paddle.minimum(lowest, loss.detach())
    loss.backward()
