# expect: raises
# The critic is updated after the actor's loss was computed, before that loss is backpropagated.
actor, critic = paddle.nn.Linear(2, 2), paddle.nn.Linear(2, 1)
critic_optimizer = paddle.optimizer.SGD(0.1, parameters=critic.parameters())
actions = paddle.tanh(actor(paddle.to_tensor([[1.0, 0.5], [-0.5, 2.0]])))
value_of_policy = critic(actions)  # <- origin
value_of_replay = critic(paddle.to_tensor([[0.3, -0.3], [0.9, 0.1]]))
actor_loss = -value_of_policy.mean()
((value_of_replay - 1.0) ** 2).mean().backward()
critic_optimizer.step()  # <- write
actor_loss.backward()
