# expect: nograd
# A rotation matrix is assembled with to_tensor, so the learnable angle gets no gradient.
class Align(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.angle = self.create_parameter([])
        self.shift = self.create_parameter([2])

    def forward(self, points):
        c, s = paddle.cos(self.angle), paddle.sin(self.angle)
        rotation = paddle.to_tensor([[c, -s], [s, c]])  # <- origin
        return points @ rotation.T + self.shift

align = Align()
loss = ((align(paddle.eye(2)) - paddle.ones([2, 2])) ** 2).mean()
progress = {"loss": loss.item(), "angle": align.angle.item()}
loss.backward()
