# expect: clean
# The gradient has a way round each step function.
nn = paddle.nn
body, head = nn.Linear(4, 4), nn.Linear(4, 1)
opt = paddle.optimizer.SGD(0.1, body.parameters() + head.parameters())
def loss_of(x):
    h = body(x)
    h = h + (paddle.round(h) - h).detach()
    return (head(h.sign() * h.abs().sqrt().clip(max=2).detach() + h)).square().mean()
loss_of(paddle.randn([8, 4])).backward()
opt.step()
