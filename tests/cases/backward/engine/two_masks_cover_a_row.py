# expect: nonfinite
# Left padding and a causal mask each leave something, but together they empty the first row.
scores = paddle.ones([3, 3])
scores.stop_gradient = False
future = paddle.triu(paddle.full([3, 3], float("-inf")), diagonal=1)
padding = paddle.log(paddle.to_tensor([0.0, 1.0, 1.0]))
weights = paddle.nn.functional.softmax(scores + future + padding)  # <- origin
(weights * paddle.arange(3.0)).sum().backward()
