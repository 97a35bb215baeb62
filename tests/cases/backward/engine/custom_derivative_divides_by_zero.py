# expect: nonfinite
# A hand-written derivative of abs() divides by its own result.
class Magnitude(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.abs()

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensor()
        return grad * x / x.abs()

weight = paddle.to_tensor([1.0, 0.0], stop_gradient=False)
size = Magnitude.apply(weight * 2.0)  # <- origin
size.sum().backward()
