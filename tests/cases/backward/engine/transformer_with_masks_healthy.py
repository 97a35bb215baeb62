# expect: clean
# Library layers with a -inf mask, dropout, running statistics, clipping and evaluation.
nn = paddle.nn
embedding, norm, head = nn.Embedding(7, 8), nn.BatchNorm1D(8), nn.Linear(8, 7)
encoder, recurrent = nn.TransformerEncoderLayer(8, 2, 16), nn.LSTM(8, 8)
model = nn.LayerList([embedding, encoder, recurrent, norm, head])
optimizer = paddle.optimizer.AdamW(parameters=model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1.0))
future = paddle.triu(paddle.full([3, 3], float("-inf")), diagonal=1)
tokens = paddle.to_tensor([[1, 2, 3], [4, 5, 6]])

def predict():
    hidden, _ = recurrent(encoder(embedding(tokens), future))
    return head(norm(hidden[:, -1]))

for _ in range(2):
    with paddle.no_grad():
        accuracy = float((predict().argmax(-1) == tokens[:, 0]).astype("float32").mean())
    nn.functional.cross_entropy(predict(), tokens[:, 0]).backward()
    optimizer.step()
    optimizer.clear_grad()
