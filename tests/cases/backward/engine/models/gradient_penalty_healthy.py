# expect: clean
# The critic learns from detached samples, and the generator in its own turn.
nn = paddle.nn
G, D = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 3)), nn.Sequential(nn.Linear(3, 8), nn.LeakyReLU(), nn.Linear(8, 1))
og, od = paddle.optimizer.Adam(parameters=G.parameters()), paddle.optimizer.Adam(parameters=D.parameters())
for step in range(6):
    real, fake = paddle.randn([4, 3]), G(paddle.randn([4, 2]))
    mix = (0.5 * real + 0.5 * fake).detach()
    mix.stop_gradient = False
    (slope,) = paddle.grad(D(mix).sum(), mix, create_graph=True)
    loss = D(fake.detach()).mean() - D(real).mean() + ((slope.norm(axis=1) - 1) ** 2).mean()
    od.clear_grad()
    loss.backward()
    od.step()
    if step % 5 == 4:
        og.clear_grad()
        (-D(fake).mean()).backward()
        og.step()
