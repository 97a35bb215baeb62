# expect: clean
# The encoder learns past the choice of a code.
nn = paddle.nn
enc, book, dec = nn.Linear(4, 3), nn.Embedding(5, 3), nn.Linear(3, 4)
opt = paddle.optimizer.Adam(parameters=enc.parameters() + book.parameters() + dec.parameters())
def loss_of(x):
    z = enc(x)
    code = book(paddle.cdist(z, book.weight).argmin(1))
    out = dec(z + (code - z).detach())
    return F.mse_loss(out, x) + F.mse_loss(code, z.detach()) + 0.25 * F.mse_loss(z, code.detach())
for _ in range(3):
    loss_of(paddle.randn([6, 4])).backward()
    opt.step()
    opt.clear_grad()
