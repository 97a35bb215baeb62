# expect: raises
# The state of a custom cell is not detached.
nn = paddle.nn
class Cell(nn.RNNCellBase):
    state_shape = (4,)
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(7, 4)
    def forward(self, x, h):
        h = paddle.tanh(self.mix(paddle.concat([x, h], -1)))  # <- origin
        return h, h
model = nn.RNN(Cell())
state = None
for chunk in paddle.randn([3, 2, 4, 3]):
    out, state = model(chunk, state)
    out.mean().backward()
