# expect: nograd
# The threshold is only compared with.
nn = paddle.nn
class Prune(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc, self.limit = nn.Linear(4, 4), self.create_parameter([1], is_bias=True)
    def forward(self, x):
        h = self.fc(x)
        return paddle.where(h > self.limit, h, paddle.zeros_like(h))  # <- origin
model = Prune()
opt = paddle.optimizer.SGD(0.1, model.parameters())
model(paddle.randn([5, 4])).square().mean().backward()
opt.step()
