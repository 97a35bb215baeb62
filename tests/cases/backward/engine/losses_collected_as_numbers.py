# expect: nograd
# Per-sample losses are collected as floats and made into a fresh leaf.
model = paddle.nn.Linear(2, 1)

def batch_loss(batch):
    losses = []
    for x in batch:
        losses.append(model(x).square().sum().item())  # <- origin
    return paddle.to_tensor(losses, stop_gradient=False).mean()

batch_loss(paddle.eye(2)).backward()
