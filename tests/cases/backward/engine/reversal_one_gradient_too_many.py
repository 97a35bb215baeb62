# expect: raises
# A gradient-reversal layer returns a gradient for its strength, which is no tensor.
class Reverse(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x, strength):
        ctx.strength = strength
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return -ctx.strength * grad, None

encoder = paddle.to_tensor([[0.5, -0.2], [0.3, 0.8]], stop_gradient=False)
features = paddle.tanh(paddle.eye(2) @ encoder)
flipped = Reverse.apply(features, 0.3)  # <- origin
(features.sum() + flipped.square().sum()).backward()
