# case: left_in_eval_mode
net = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5), nn.Linear(8, 1))
optimizer = sgd(net)
for _ in range(4):
    fit(net, optimizer)
    if _ == 2:
        net.eval()  # <- origin
        with paddle.no_grad():
            F.mse_loss(net(x), y)
# says: 25 dropout

# case: baseline_leaves_batch_norm_in_eval_mode
net = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1D(8), nn.Linear(8, 1))
def validate():
    net.eval()  # <- origin
    with paddle.no_grad():
        return F.mse_loss(net(x), y)
validate()
fit(net, sgd(net))
# says: statistics

# case: validation_without_eval
net = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5), nn.Linear(8, 8))
optimizer = sgd(net)
for _ in range(3):
    fit(lambda h: net(h)[:, :1], optimizer)
with paddle.no_grad():
    scores = net(x)  # <- origin
    right = scores.argmax(1) == labels
# says: eval()

# case: dropout_function_ignores_the_mode
class Net(nn.Layer):
    def forward(self, h):
        return F.dropout(h, 0.5)
net = nn.Sequential(Net(), model)
fit(net, sgd(net))
net.eval()
with paddle.no_grad():
    guess = net(x)  # <- origin
    F.mse_loss(guess, y)
# says: training=self.training

# case: train_is_called_again_healthy
net = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1D(8), nn.Dropout(0.5), nn.Linear(8, 1))
optimizer = sgd(net)
for _ in range(2):
    net.train()
    net[1].eval()
    fit(net, optimizer)
    net.eval()
    with paddle.no_grad():
        F.mse_loss(net(x), y)

# case: monte_carlo_dropout_healthy
net = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5), nn.Linear(8, 1))
fit(net, sgd(net))
with paddle.no_grad():
    F.mse_loss(paddle.stack([net(x) for _ in range(5)]).mean(0), y)

# case: noisy_teacher_healthy
teacher = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5), nn.Linear(8, 1))
optimizer = sgd(model)
for _ in range(8):
    with paddle.no_grad():
        target = teacher(x)
        F.mse_loss(target, y)
    F.mse_loss(model(x), target).backward()
    optimizer.step()
    optimizer.clear_grad()

# case: validation_keeps_gradients_on
net = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5), nn.Linear(8, 1))
optimizer = sgd(net)
for _ in range(2):
    fit(net, optimizer)
    net.eval()  # <- origin
    F.mse_loss(net(x), y)

# case: last_phase_without_dropout_healthy
net = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5), nn.Linear(8, 1))
optimizer = sgd(net)
net.eval()
with paddle.no_grad():
    F.mse_loss(net(x), y)
net.train()
fit(net, optimizer)
net.eval()
fit(net, optimizer)

# case: dropout_alone_is_switched_on_healthy
net = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5), nn.Linear(8, 1))
net.eval()
net[1].train()
with paddle.no_grad():
    F.mse_loss(net(x), y)
