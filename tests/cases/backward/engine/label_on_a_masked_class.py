# expect: nonfinite
# The right answer is a class that the mask forbids, so the loss is infinite.
logits = paddle.to_tensor([[0.2, 1.0, -0.5], [0.3, 0.1, 0.8]], stop_gradient=False)
allowed = logits + paddle.to_tensor([0.0, 0.0, float("-inf")])
each = paddle.nn.functional.cross_entropy(allowed, paddle.to_tensor([0, 2]), reduction="none")  # <- origin
each.mean().backward()
