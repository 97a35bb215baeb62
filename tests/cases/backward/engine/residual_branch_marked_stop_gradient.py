# expect: nograd
# One branch of a sum is marked stop_gradient, with no layer after it.
main, branch = paddle.nn.Linear(2, 2), paddle.nn.Linear(2, 2)
x = paddle.eye(2)
extra = branch(x)
extra.stop_gradient = True  # <- origin
paddle.nn.functional.mse_loss(main(x) + extra, x).backward()
