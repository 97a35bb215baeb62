# expect: nograd
# A lookup helper is decorated with no_grad, and is also used in training.
table, head = paddle.nn.Embedding(5, 3), paddle.nn.Linear(3, 1)

@paddle.no_grad()
def embed(ids):
    vectors = table(ids)  # <- origin
    return vectors.mean(axis=0, keepdim=True)

head(embed(paddle.to_tensor([1, 3]))).square().sum().backward()
