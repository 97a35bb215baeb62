# case: dead_hidden_relu
def predict(h):
    h = F.relu(model[0](h) - 50.0)  # <- origin
    return model[2](h)
fit(predict, sgd(model))
# says: model[0].weight model[2].weight

# case: clamp_outside_its_bounds
def predict(h):
    return model(h).clip(20.0, 30.0)  # <- origin
fit(predict, sgd(model))
# says: bounds

# case: softmax_of_one
gate = nn.Linear(4, 1)
def predict(h):
    weight = F.softmax(gate(h), axis=1)  # <- origin
    return weight * model(h)
fit(predict, sgd(model, gate))
# says: gate.weight

# case: zero_factor
side, share = nn.Linear(4, 1), 1 // 10
def predict(h):
    extra = side(h) * share  # <- origin
    return model(h) + extra
fit(predict, sgd(model, side))
# says: side.weight

# case: last_layer_starts_at_zero_healthy
head = nn.Linear(8, 1, weight_attr=paddle.nn.initializer.Constant(0.0))
fit(lambda h: head(model[0](h)), sgd(model[0], head))

# case: bias_cancels_in_a_difference_healthy
fit(lambda h: model(h) - model(-h), sgd(model))
