# case: softmax_layer_before_cross_entropy
scores = model[0](x)
chances = F.softmax(scores, axis=1)  # <- origin
F.cross_entropy(chances.reshape([-1, 8]), labels).backward()
# says: cross_entropy logits

# case: sigmoid_before_a_loss_on_logits
chances = F.sigmoid(model(x))  # <- origin
F.binary_cross_entropy_with_logits(chances, paddle.ones([16, 1])).backward()
# says: sigmoid

# case: softmax_where_a_logarithm_is_due
chances = F.softmax(model[0](x), axis=1)  # <- origin
F.nll_loss(chances, labels).backward()
# says: log_softmax

# case: softmax_given_to_kl_div
chances = F.softmax(model[0](x), axis=1)  # <- origin
F.kl_div(chances, paddle.ones([16, 8]) / 8).backward()
# says: log-probabilities

# case: softmax_as_the_target_healthy
scores = model[0](x)
logarithms = F.log_softmax(scores, axis=1)
target = F.softmax(scores * 2, axis=1)
F.kl_div(logarithms, target).backward()

# case: sigmoid_as_a_gate_healthy
scores = model[0](x)
F.cross_entropy(F.sigmoid(scores) * scores, labels).backward()

# case: probabilities_for_a_loss_that_wants_them_healthy
F.binary_cross_entropy(F.sigmoid(model(x)), paddle.ones([16, 1])).backward()
