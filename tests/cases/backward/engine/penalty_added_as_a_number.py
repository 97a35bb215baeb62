# expect: nograd
# A sparsity penalty is added to the loss as a float.
gates = paddle.to_tensor([0.5, -0.3], stop_gradient=False)
model = paddle.nn.Linear(2, 1)
fit = model(paddle.eye(2)).square().mean()
penalty = float(paddle.nn.functional.sigmoid(gates).sum())  # <- origin
(fit + 0.1 * penalty).backward()
