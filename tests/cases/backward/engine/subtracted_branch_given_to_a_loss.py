# expect: nograd
# No optimizer says which towers should learn, but their difference is given as a prediction.
gain, cost = paddle.nn.Linear(2, 1), paddle.nn.Linear(2, 1)
x, y = paddle.eye(2), paddle.ones([2, 1])
spent = cost(x).detach()  # <- origin
paddle.nn.functional.mse_loss(gain(x) - spent, y).backward()
