# expect: nonfinite
# The model has no sigmoid at its end.
nn = paddle.nn
model = nn.Sequential(nn.Linear(6, 4), nn.ReLU(), nn.Linear(4, 6))
criterion = nn.BCELoss()
def step(x):
    return criterion(model(x), (x > 0).astype("float32"))  # <- origin
step(paddle.randn([5, 6])).backward()
