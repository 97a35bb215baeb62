# expect: nonfinite
# The epsilon is 0 in float16, and the NaN waits in rows that a later batch reads.
nn = paddle.nn
model = nn.Sequential(nn.Embedding(6, 4), nn.Linear(4, 2))
model.astype("float16")
for first in range(3):
    model(paddle.to_tensor([first, first + 1])).square().mean().backward()
    with paddle.no_grad():
        for p in model.parameters():
            step = p.grad / (p.grad.abs() + 1e-8)  # <- origin
            p.subtract_(0.01 * step)
    model.clear_gradients()
