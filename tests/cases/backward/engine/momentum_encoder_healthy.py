# expect: clean
# A key encoder gets no gradient: it follows the query encoder as a moving average.
query, key = paddle.nn.Linear(2, 2), paddle.nn.Linear(2, 2)
for _ in range(2):
    with paddle.no_grad():
        keys = key(paddle.eye(2))
    logits = query(paddle.eye(2)) @ keys.T
    paddle.nn.functional.cross_entropy(logits, paddle.to_tensor([0, 1])).backward()
    for ours, theirs in zip(key.parameters(), query.parameters(), strict=True):
        ours.set_value(0.9 * ours.numpy() + 0.1 * theirs.numpy())
