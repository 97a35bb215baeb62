# expect: nonfinite
# The optimizer only passes on what the division made.
nn = paddle.nn
model = nn.Sequential(nn.Linear(4, 2), nn.ReLU(), nn.Linear(2, 1))
model[0].bias.set_value(paddle.full([2], -100.0))
opt = paddle.optimizer.SGD(0.1, model.parameters())
for _ in range(2):
    model(paddle.randn([8, 4])).mean().backward()
    for p in model.parameters():
        p.grad = p.grad / p.grad.norm()  # <- origin
    opt.step()
    opt.clear_grad()
