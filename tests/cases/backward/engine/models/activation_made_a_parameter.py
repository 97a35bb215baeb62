# expect: nograd
# A new leaf takes the place of the activations.
nn = paddle.nn
class Scaled(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(4, 4), nn.Linear(4, 1)
    def forward(self, x):
        h = nn.Parameter(self.body(x))  # <- origin
        return self.head(h)
model = Scaled()
opt = paddle.optimizer.SGD(0.1, model.parameters())
model(paddle.randn([8, 4])).square().mean().backward()
opt.step()
