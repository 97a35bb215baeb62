# expect: nonfinite
# One row of the data set has a gap.
import numpy as np
nn = paddle.nn
model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1D(8), nn.ReLU(), nn.Linear(8, 1))
rows = np.random.default_rng(0).normal(size=(12, 4)).astype("float32")
rows[9, 1] = np.nan
loader = paddle.io.DataLoader([(row[:3], row[3:]) for row in rows], batch_size=4)
opt = paddle.optimizer.SGD(0.1, model.parameters())
for x, y in loader:  # <- origin
    F.mse_loss(model(x), y).backward()
    opt.step()
    opt.clear_grad()
