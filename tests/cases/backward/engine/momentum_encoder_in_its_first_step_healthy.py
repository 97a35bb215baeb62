# expect: clean
# The key encoder is averaged before its only forward pass, and no optimizer has stepped yet.
query, key = paddle.nn.Linear(2, 2), paddle.nn.Linear(2, 2)
with paddle.no_grad():
    for slow, quick in zip(key.parameters(), query.parameters(), strict=True):
        slow.add_(0.1 * (quick - slow))
    keys = key(paddle.eye(2))
(query(paddle.eye(2)) @ keys.T - paddle.eye(2)).square().mean().backward()
