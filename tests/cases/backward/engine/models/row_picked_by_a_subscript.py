# expect: nograd
# The scorer only picks a row.
nn = paddle.nn
scorer, values = nn.Linear(4, 3), nn.Embedding(3, 2)
opt = paddle.optimizer.SGD(0.1, scorer.parameters() + values.parameters())
def predict(x):
    return values.weight[scorer(x).argmax(-1)]  # <- origin
predict(paddle.randn([5, 4])).square().mean().backward()
opt.step()
