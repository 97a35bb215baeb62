# expect: clean
# The first loss scales overflow float16. The scaler skips those steps and shrinks the scale.
model = paddle.nn.Linear(2, 2)
optimizer = paddle.optimizer.SGD(0.01, parameters=model.parameters())
scaler = paddle.amp.GradScaler(init_loss_scaling=2.0**20, decr_every_n_nan_or_inf=1)
for _ in range(12):
    with paddle.amp.auto_cast():
        loss = (model(paddle.ones([3, 2])).astype("float32") - 4.0).square().mean()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.clear_grad()
