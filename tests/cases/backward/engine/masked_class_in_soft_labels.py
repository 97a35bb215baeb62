# expect: nonfinite
# Forbidden classes get -inf, and a one-hot product then meets 0 times -inf.
logits = paddle.to_tensor([[0.2, 1.0, -0.5], [0.3, 0.1, 0.8]], stop_gradient=False)
allowed = logits + paddle.to_tensor([0.0, 0.0, float("-inf")])
log_probs = paddle.nn.functional.log_softmax(allowed, axis=-1)
picked = log_probs * paddle.to_tensor([[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]])  # <- origin
(-picked.sum()).backward()
