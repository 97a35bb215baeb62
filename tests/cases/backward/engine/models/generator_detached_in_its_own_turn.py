# expect: nograd
# The samples that were detached for the critic are used for the generator too.
nn = paddle.nn
G, D = nn.Linear(2, 3), nn.Sequential(nn.Linear(3, 8), nn.LeakyReLU(), nn.Linear(8, 1))
og, od = paddle.optimizer.Adam(parameters=G.parameters()), paddle.optimizer.Adam(parameters=D.parameters())
bce = nn.BCEWithLogitsLoss()
for _ in range(3):
    fake = G(paddle.randn([4, 2])).detach()  # <- origin
    loss = bce(D(fake), paddle.zeros([4, 1])) + bce(D(paddle.randn([4, 3])), paddle.ones([4, 1]))
    od.clear_grad()
    loss.backward()
    od.step()
    og.clear_grad()
    bce(D(fake), paddle.ones([4, 1])).backward()
    og.step()
