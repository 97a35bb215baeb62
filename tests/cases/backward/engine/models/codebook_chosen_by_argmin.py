# expect: nograd
# The encoder only chooses a code, so it cannot learn.
nn = paddle.nn
enc, book, dec = nn.Linear(4, 3), nn.Embedding(5, 3), nn.Linear(3, 4)
opt = paddle.optimizer.Adam(parameters=enc.parameters() + book.parameters() + dec.parameters())
def loss_of(x):
    nearest = paddle.cdist(enc(x), book.weight).argmin(1)  # <- origin
    return F.mse_loss(dec(book(nearest)), x)
for _ in range(3):
    loss_of(paddle.randn([6, 4])).backward()
    opt.step()
    opt.clear_grad()
