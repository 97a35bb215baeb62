# expect: nograd
# Every gradient is 0.
nn = paddle.nn
model = nn.Linear(4, 1)
opt = paddle.optimizer.Adam(parameters=model.parameters())
for _ in range(3):
    stars = model(paddle.randn([8, 4])).round()  # <- origin
    F.mse_loss(stars, paddle.ones([8, 1])).backward()
    opt.step()
    opt.clear_grad()
