# expect: nonfinite
# Focal loss with gamma below one, and a sample that the model is completely sure about.
F = paddle.nn.functional

def focal(logits, labels, gamma):
    plain = F.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    miss = 1.0 - paddle.exp(-plain)
    focus = miss.pow(gamma)  # <- origin
    return (focus * plain).mean()

weight = paddle.to_tensor([2.0, -1.0], stop_gradient=False)
x = paddle.to_tensor([[0.5, 0.2], [20.0, 1.0], [-0.4, 0.6]])
decay = weight.pow(2).sum().pow(0.5)
loss = focal(x @ weight, paddle.to_tensor([1.0, 1.0, 0.0]), gamma=0.5) + 0.01 * decay
loss.backward()
