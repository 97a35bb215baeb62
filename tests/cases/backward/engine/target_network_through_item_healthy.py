# expect: clean
# Q-learning with a target network whose value is read as a Python number.
online, target_net = paddle.nn.Linear(2, 2), paddle.nn.Linear(2, 2)
for state in paddle.eye(2):
    goal = 1.0 + 0.9 * target_net(state).max().item()
    error = online(state)[0] - goal
    (paddle.where(error.abs() < 1, 0.5 * error**2, error.abs() - 0.5) / len(state)).backward()
