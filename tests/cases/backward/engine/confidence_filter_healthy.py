# expect: clean
# Another network's predictions choose the labels, and its confidence which samples count.
F = paddle.nn.functional
scorer, model = paddle.nn.Linear(2, 2), paddle.nn.Linear(2, 2)
x = paddle.eye(2)
probabilities = F.softmax(scorer(x))
confident = (probabilities.max(axis=-1) > 0.3).astype("float32")
labels = F.one_hot(probabilities.argmax(axis=-1), 2)
(F.cross_entropy(model(x), labels, soft_label=True, reduction="none").flatten() * confident).mean().backward()
