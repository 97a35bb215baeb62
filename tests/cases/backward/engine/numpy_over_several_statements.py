# expect: nograd
# Features go through NumPy in statements of their own, after a decoy that only logs them.
import numpy as np

encoder, head = paddle.nn.Linear(2, 3), paddle.nn.Linear(3, 1)
features = encoder(paddle.eye(2))
logged = features.numpy().max()
array = features.numpy()  # <- origin
rows = [np.sort(row) for row in array]
stacked = np.stack(rows) if len(rows) > 1 else np.zeros((2, 3))
head(paddle.to_tensor(stacked)).square().mean().backward()
