# expect: clean
# A straight-through estimator, a detached maximum and a custom op that computes in NumPy.
import numpy as np

class Sine(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.slope = np.cos(x.numpy())
        return paddle.to_tensor(np.sin(x.numpy()))

    @staticmethod
    def backward(ctx, grad):
        return grad * paddle.to_tensor(ctx.slope)

encoder, head = paddle.nn.Linear(2, 2), paddle.nn.Linear(2, 1)
hidden = Sine.apply(encoder(paddle.eye(2)))
hidden = hidden + (hidden.round() - hidden).detach()
head(hidden - hidden.max().detach()).square().mean().backward()
