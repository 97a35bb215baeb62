# case: deep_sigmoids
layers = nn.LayerList([nn.Linear(4, 4) for _ in range(16)])
def predict(h):
    for layer in layers:
        h = layer(h)
        h = F.sigmoid(h)  # <- origin
    return model(h)
fit(predict, sgd(layers, model))
# says: layers[0]

# case: weights_too_small
layers = nn.LayerList()
for _ in range(8):
    layer = nn.Linear(4, 4, weight_attr=paddle.nn.initializer.Constant(0.01))
    layers.append(layer)
def predict(h):
    for layer in layers:
        h = layer(h)  # <- origin
        h = paddle.tanh(h + 0.1)
    return model(h)
fit(predict, sgd(layers, model))
# says: layers[0] initialisation

# case: tiny_factor_between_two_layers
def predict(h):
    h = model[0](h) * 0.000000001  # <- origin
    return model[2](h + 1.0)
fit(predict, sgd(model))
# says: model[0]

# case: deep_sigmoids_with_skips_healthy
layers = nn.LayerList([nn.Linear(4, 4) for _ in range(16)])
def predict(h):
    for layer in layers:
        h = h + 0.1 * F.sigmoid(layer(h))
    return model(h)
fit(predict, sgd(layers, model))

# case: branch_scaled_down_by_a_parameter_healthy
class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.branch = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
        self.scale = self.create_parameter([4], default_initializer=nn.initializer.Constant(1e-9))
    def forward(self, h):
        return h + self.branch(h) * self.scale
net = Net()
fit(lambda h: model(net(h)), sgd(net, model))
