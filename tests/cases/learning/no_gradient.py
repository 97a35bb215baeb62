# case: layer_never_called
class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 1)
        self.second = nn.Linear(4, 1)  # <- origin
    def forward(self, h):
        return self.first(h)
net = Net()
fit(net, sgd(net))
# says: net.second.weight

# case: result_thrown_away
norm, head = nn.LayerNorm(4), nn.Linear(4, 1)
def predict(h):
    norm(h)  # <- origin
    return head(h)
fit(predict, sgd(norm, head))
# says: norm.weight

# case: picked_out_and_then_frozen
other = nn.Linear(1, 1)
optimizer = sgd(model[2], other)
for parameter in model.parameters():
    parameter.stop_gradient = True  # <- origin
fit(lambda h: other(model(h)), optimizer)
# says: model[2].weight

# case: backbone_frozen_after_the_optimizer_healthy
optimizer = sgd(model)
for parameter in model[0].parameters():
    parameter.stop_gradient = True
fit(model, optimizer)

# case: experts_take_turns_healthy
experts = nn.LayerList([nn.Linear(4, 1) for _ in range(4)])
turns = iter([0, 1, 0, 2, 1, 0, 1, 0])
fit(lambda h: experts[next(turns)](h), sgd(experts))
