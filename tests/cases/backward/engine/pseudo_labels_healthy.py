# expect: clean
# Another network only chooses labels and rows. No gradient could follow an index.
chooser, model = paddle.nn.Linear(2, 2), paddle.nn.Linear(2, 2)
x = paddle.eye(2)
labels = chooser(x).detach().argmax(axis=-1)
blank = paddle.zeros_like(chooser(x).detach())
paddle.nn.functional.cross_entropy(model(x[labels] + blank), labels).backward()
