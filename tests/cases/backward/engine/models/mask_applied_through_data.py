# expect: nograd
# The scores reach the loss only as the new values of a parameter.
nn = paddle.nn
class Masked(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc, self.score = nn.Linear(4, 1), self.create_parameter([4, 1])
    def forward(self, x):
        self.fc.weight.data = self.fc.weight * F.sigmoid(self.score)  # <- origin
        return self.fc(x)
model = Masked()
opt = paddle.optimizer.Adam(parameters=model.parameters())
for _ in range(2):
    model(paddle.randn([4, 4])).square().mean().backward()
    opt.step()
    opt.clear_grad()
