# expect: clean
# The teacher is in no optimizer.
nn = paddle.nn
teacher, student, table = nn.Linear(4, 3), nn.Linear(4, 3), nn.Embedding(3, 4)
opt = paddle.optimizer.SGD(0.1, student.parameters() + table.parameters())
def loss_of(x):
    labels = teacher(x).argmax(-1)
    bits = F.sigmoid(teacher(x)).round()
    logits = student(x + table(labels))
    return F.cross_entropy(logits, labels) + F.binary_cross_entropy_with_logits(logits, bits)
loss_of(paddle.randn([8, 4])).backward()
opt.step()
