# expect: nograd
# A learned gate is thresholded, so nothing tells it which way to move.
gate, head = paddle.nn.Linear(2, 2), paddle.nn.Linear(2, 1)
x = paddle.eye(2)
openness = paddle.nn.functional.sigmoid(gate(x))
is_open = openness > 0.5  # <- origin
head(x * is_open.astype("float32")).square().mean().backward()
