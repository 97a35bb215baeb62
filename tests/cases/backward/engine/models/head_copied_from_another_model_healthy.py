# expect: clean
# The copies are first values, and the other model is not being trained.
nn = paddle.nn
pretrained = nn.Linear(4, 2)
class Head(nn.Layer):
    def __init__(self):
        super().__init__()
        self.w, self.fc = nn.Parameter(pretrained.weight.clone()), nn.Linear(4, 2)
        self.fc.weight.set_value(pretrained.weight * 0.5)
    def forward(self, x):
        return x @ self.w + self.fc(x)
Head()(paddle.randn([3, 4])).square().mean().backward()
