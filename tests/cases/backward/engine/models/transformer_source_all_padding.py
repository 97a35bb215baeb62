# expect: nonfinite
# One source sentence is nothing but padding.
nn = paddle.nn
class S2S(nn.Layer):
    def __init__(self):
        super().__init__()
        self.emb, self.out = nn.Embedding(9, 8, padding_idx=0), nn.Linear(8, 9)
        self.tr = nn.Transformer(8, 2, 1, 1, 16, 0.0)
    def forward(self, src, tgt):
        pad = paddle.where(src == 0, float("-inf"), 0.0).unsqueeze([1, 2])
        causal = self.tr.generate_square_subsequent_mask(tgt.shape[1])
        h = self.tr(self.emb(src), self.emb(tgt), pad, causal, pad)  # <- origin
        return self.out(h)
model = S2S()
src, tgt = paddle.to_tensor([[3, 4, 0], [0, 0, 0]]), paddle.to_tensor([[1, 5, 2], [1, 2, 0]])
F.cross_entropy(model(src, tgt[:, :-1]), tgt[:, 1:]).backward()
