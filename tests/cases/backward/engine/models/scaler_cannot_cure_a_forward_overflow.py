# expect: nonfinite
# The mask overflows float16 before any scaling, so every step is skipped.
nn = paddle.nn
class Attention(nn.Layer):
    def __init__(self):
        super().__init__()
        self.q, self.k = nn.Linear(4, 4), nn.Linear(4, 4)
    def forward(self, x, keep):
        scores = self.q(x) @ self.k(x).transpose([0, 2, 1])
        scores = scores + (1 - keep.astype(scores.dtype)) * -1e9  # <- origin
        return F.softmax(scores) @ x
model = Attention()
opt, scaler = paddle.optimizer.SGD(0.1, model.parameters()), paddle.amp.GradScaler()
x, keep = paddle.randn([2, 3, 4]), paddle.to_tensor([[[1, 1, 0]], [[0, 0, 0]]])
for _ in range(5):
    with paddle.amp.auto_cast():
        loss = model(x, keep).astype("float32").square().mean()
    scaler.scale(loss).backward()
    scaler.step(opt)
    scaler.update()
    opt.clear_grad()
