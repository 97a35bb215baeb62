# case: never_cleared
optimizer = sgd(model)
for _ in range(8):
    F.mse_loss(model(x), y).backward()  # <- origin
    optimizer.step()

# case: cleared_once_an_epoch
optimizer = sgd(model)
for _ in range(2):
    optimizer.clear_grad()
    for _ in range(4):
        F.mse_loss(model(x), y).backward()  # <- origin
        optimizer.step()

# case: only_one_of_two_optimizers_is_cleared
body, head = sgd(model[0]), sgd(model[2])
for _ in range(8):
    body.clear_grad()
    F.mse_loss(model(x), y).backward()  # <- origin
    body.step()
    head.step()
# says: model[2].weight

# case: accumulation_healthy
optimizer = sgd(model)
for step in range(18):
    (F.mse_loss(model(x), y) / 3).backward()
    if step % 3 == 2:
        optimizer.step()
        optimizer.clear_grad()

# case: cleared_by_hand_healthy
optimizer = sgd(model)
for _ in range(8):
    F.mse_loss(model(x), y).backward()
    optimizer.step()
    for parameter in model.parameters():
        parameter.grad = paddle.zeros_like(parameter)
