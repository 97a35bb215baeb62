# expect: clean
# A probe that never trains is read out for a log, just before each batch is made from NumPy.
import numpy as np

model, probe = paddle.nn.Linear(2, 2), paddle.nn.Linear(2, 1)
batches, log, weights = np.ones((3, 4, 2), "float32"), [], {"fit": 0.1 * 3}

def forward(x):
    hidden = model(x)
    return hidden, float(probe(hidden).mean())

for batch in batches:
    log.append(probe(paddle.ones([2])).numpy())
    hidden, reading = forward(paddle.to_tensor(batch * 2))
    log.append(reading)
    (hidden.square().mean() * weights["fit"]).backward()
