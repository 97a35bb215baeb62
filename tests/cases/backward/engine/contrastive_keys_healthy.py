# expect: clean
# Keys from a second encoder score the queries. Nothing updates that encoder in this cell.
query, key = paddle.nn.Linear(2, 2), paddle.nn.Linear(2, 2)
keys = key(paddle.eye(2)).detach()
logits = query(paddle.eye(2)) @ keys.T / 0.07
paddle.nn.functional.cross_entropy(logits, paddle.to_tensor([0, 1])).backward()
