# case: rate_too_high
layer = nn.Linear(4, 1)
optimizer = paddle.optimizer.SGD(2.5, parameters=layer.parameters())
for _ in range(10):
    F.mse_loss(layer(x), y).backward()
    optimizer.step()  # <- origin
    optimizer.clear_grad()
# says: 2.5 layer

# case: one_outlier_late_in_the_run
optimizer = sgd(model)
for step in range(1, 31):
    F.mse_loss(model(x), y * (1000.0 if step == 27 else 1.0)).backward()
    optimizer.step()  # <- origin
    optimizer.clear_grad()
# says: batch 27

# case: loss_has_the_wrong_sign_in_its_gradient
layer = nn.Linear(4, 1)
optimizer = paddle.optimizer.SGD(0.3, parameters=layer.parameters())
for _ in range(20):
    F.mse_loss(layer(x), y).backward()
    for parameter in layer.parameters():
        parameter.grad = -parameter.grad.detach()
    optimizer.step()  # <- origin
    optimizer.clear_grad()
# says: grew

# case: loss_falls_far_and_comes_back_healthy
optimizer = sgd(model)
for step in range(14):
    (F.mse_loss(model(x), y) * (0.000001 if 5 < step < 12 else 1.0)).backward()
    optimizer.step()
    optimizer.clear_grad()

# case: first_loss_is_small_by_chance_healthy
optimizer = sgd(model)
for step in range(12):
    F.mse_loss(model(x), y if step else model(x).detach() + 0.001).backward()
    optimizer.step()
    optimizer.clear_grad()
