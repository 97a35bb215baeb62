# expect: nonfinite
# The NaN is made before the data is shuffled into batches.
import numpy as np
nn = paddle.nn
np.random.seed(0)
model = nn.Linear(3, 1)
table = paddle.concat([paddle.randn([8, 2]), paddle.ones([8, 1])], axis=1)
table = (table - table.mean(0)) / table.std(0)  # <- origin
for x, y in paddle.io.DataLoader(paddle.io.TensorDataset([table, paddle.randn([8, 1])]), batch_size=4, shuffle=True):
    F.mse_loss(model(x), y).backward()
