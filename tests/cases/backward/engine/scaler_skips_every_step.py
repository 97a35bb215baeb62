# expect: nonfinite
# No loss scale makes the slope of a root finite at 0, so the scaler skips for ever.
weight = paddle.create_parameter([2], "float32", default_initializer=paddle.nn.initializer.Constant(0.0))
optimizer = paddle.optimizer.SGD(0.01, parameters=[weight])
scaler = paddle.amp.GradScaler()
for _ in range(5):
    loss = paddle.sqrt(weight).sum()  # <- origin
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.clear_grad()
