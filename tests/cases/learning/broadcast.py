# case: column_given_to_a_loss
loss = F.mse_loss(model(x), x.sum(1))  # <- origin
loss.backward()
# says: [16, mse_loss

# case: target_is_the_column
error = y - model(x).reshape([-1])  # <- origin
(error.abs().mean() + 0.1 * model[0].weight.abs().sum()).backward()

# case: likelihood_written_by_hand
wins = paddle.ones([16])
likelihood = wins * F.sigmoid(model(x)).log()  # <- origin
(-likelihood.mean()).backward()

# case: nearest_target_healthy
(model(x) - x.sum(1)).abs().logsumexp(1).mean().backward()

# case: masked_pairs_healthy
((model(x) - x.sum(1)) ** 2 * (1 - paddle.eye(16))).mean().backward()

# case: masks_without_a_channel_axis
maps, masks = model(x).reshape([4, 1, 2, 2]), y.reshape([4, 2, 2])
error = F.sigmoid(maps) - masks  # <- origin
(error**2).mean().backward()
# says: [4, 2] squeeze(1)

# case: distances_between_all_points_healthy
((model[0](x).unsqueeze(1) - paddle.randn([16, 8])) ** 2).sum(-1).mean().backward()
