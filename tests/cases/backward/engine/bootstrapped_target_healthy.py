# expect: clean
# Value learning with a detached target and a well-behaved hook.
net = paddle.nn.Sequential(paddle.nn.Linear(2, 3), paddle.nn.ReLU(), paddle.nn.Linear(3, 1))
optimizer = paddle.optimizer.SGD(0.05, parameters=net.parameters())
now, later = paddle.eye(2), paddle.to_tensor([[0.0, 1.0], [1.0, 1.0]])
best = float("inf")
for _ in range(3):
    optimizer.clear_grad()
    target = 1.0 + 0.9 * net(later).detach()
    value = net(now)
    value.register_hook(lambda grad: grad.clip(-1.0, 1.0))
    loss = ((value - target) ** 2).mean()
    loss.backward()
    optimizer.step()
    best = min(best, loss.item())
