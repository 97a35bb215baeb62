# case: layers_in_a_plain_dict
class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.parts = {"body": nn.Linear(4, 4)}  # <- origin
        self.head = nn.Linear(4, 1)
    def forward(self, h):
        return self.head(self.parts["body"](h))
net = Net()
fit(net, sgd(net))
# says: net.parts['body'].weight ModuleList

# case: head_replaced_after_the_optimizer
optimizer = sgd(model)
model[2] = nn.Linear(8, 1)  # <- origin
fit(model, optimizer)
# says: model[2].weight longer

# case: own_blocks_in_a_plain_list
class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(4, 4)
    def forward(self, h):
        return self.inner(h)
class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.blocks = [Block()]  # <- origin
        self.head = nn.Linear(4, 1)
    def forward(self, h):
        return self.head(self.blocks[0](h))
net = Net()
fit(net, sgd(net))
# says: net.blocks[0].inner.weight

# case: model_built_again
def build():
    return nn.Linear(4, 1)
net = build()
optimizer = sgd(net)
net = build()  # <- origin
fit(net, optimizer)
# says: net.weight

# case: decoder_forgotten
encoder, decoder = nn.Linear(4, 2), nn.Linear(2, 1)
optimizer = paddle.optimizer.SGD(0.05, parameters=encoder.parameters())  # <- origin
fit(lambda h: decoder(encoder(h)), optimizer)
# says: decoder.weight

# case: temperature_beside_the_layers
model.temperature = paddle.create_parameter([1], "float32", default_initializer=nn.initializer.Constant(0.0))
held = [*model[0].parameters(), *model[2].parameters()]
optimizer = paddle.optimizer.SGD(0.05, parameters=held)  # <- origin
fit(lambda h: model(h) * model.temperature.exp(), optimizer)
# says: model.temperature

# case: head_alone_beside_a_temperature_healthy
model.temperature = paddle.create_parameter([1], "float32", default_initializer=nn.initializer.Constant(0.0))
fit(lambda h: model(h) * model.temperature.exp(), sgd(model[2]))

# case: cleared_before_the_step
optimizer = sgd(model)
for _ in range(8):
    F.mse_loss(model(x), y).backward()
    optimizer.clear_grad()  # <- origin
    optimizer.step()
# says: cleared

# case: rate_of_zero
optimizer = paddle.optimizer.SGD(0.0, parameters=model.parameters())  # <- origin
fit(model, optimizer)
# says: rate

# case: update_rounds_away
optimizer = paddle.optimizer.SGD(0.000000000001, parameters=model.parameters())
for _ in range(8):
    F.mse_loss(model(x), y).backward()
    optimizer.step()  # <- origin
    optimizer.clear_grad()
# says: float32 1e-12

# case: step_never_called
optimizer = paddle.optimizer.SGD(0.05, parameters=model.parameters())  # <- origin
for _ in range(8):
    F.mse_loss(model(x), y).backward()
    optimizer.step
    optimizer.clear_grad()
# says: step()

# case: only_the_head_is_handed_over_healthy
fit(model, sgd(model[2]))

# case: fixed_critic_after_the_model_healthy
critic = nn.Linear(1, 1)
critic.eval()
fit(lambda h: critic(model(h)), sgd(model))

# case: updates_by_hand_healthy
for _ in range(8):
    F.mse_loss(model(x), y).backward()
    with paddle.no_grad():
        for parameter in model.parameters():
            parameter.set_value(parameter - 0.05 * parameter.grad)
    model.clear_gradients()

# case: parameter_outside_the_model
gain = paddle.create_parameter([1], "float32", default_initializer=nn.initializer.Constant(1.0))
optimizer = paddle.optimizer.SGD(0.02, parameters=model.parameters())  # <- origin
fit(lambda h: model(h) * gain, optimizer)
# says: gain

# case: teacher_left_trainable_healthy
teacher = nn.Linear(4, 1)
fit(lambda h: model(h) - teacher(h), sgd(model))

# case: layer_made_in_the_forward_pass
def predict(x):
    head = nn.Linear(8, 1)  # <- origin
    return head(model[0](x))
fit(predict, sgd(model[0]))
# says: each 8 passes __init__

# case: head_adapted_to_each_task_healthy
optimizer = sgd(model[0])
for _ in range(8):
    head = nn.Linear(8, 1)
    inner = sgd(head)
    F.mse_loss(head(model[0](x)), y).backward()
    inner.step()
    optimizer.step()
    optimizer.clear_grad()

# case: model_built_again_after_training
optimizer = sgd(model)
for _ in range(6):
    fit(model, optimizer)
model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))  # <- origin
fit(model, optimizer)
# says: no longer uses

# case: optimizer_holds_a_twin
twin = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
twin(x)
optimizer = paddle.optimizer.SGD(0.02, parameters=twin.parameters())  # <- origin
fit(model, optimizer)
# says: another model

# case: copies_take_turns_healthy
twin = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
first, second = sgd(model), sgd(twin)
for network, optimizer in [(model, first), (twin, second), (model, first)]:
    fit(network, optimizer)
