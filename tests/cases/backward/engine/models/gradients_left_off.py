# expect: nograd
# An evaluation helper never switches gradients on again.
nn = paddle.nn
model = nn.Linear(4, 1)
opt = paddle.optimizer.SGD(0.1, model.parameters())
def evaluate(x):
    paddle.set_grad_enabled(False)
    return model(x).mean().item()
x = paddle.randn([8, 4])
before = evaluate(x)
loss = model(x).square().mean()  # <- origin
loss.backward()
opt.step()
paddle.set_grad_enabled(True)
