# expect: nonfinite
# A contrastive loss masks self-pairs with -inf and only then divides by a learned temperature.
def contrastive(views, partner, temperature):
    views = views / views.norm(axis=1, keepdim=True)
    similarity = views @ views.T
    masked = similarity.masked_fill(paddle.eye(len(views)).astype("bool"), float("-inf"))
    logits = masked / temperature  # <- origin
    return paddle.nn.functional.cross_entropy(logits, partner, reduction="sum") / len(views)

views = paddle.to_tensor([[1.0, 0.2], [0.9, 0.4], [-0.3, 1.0], [-0.5, 0.8]], stop_gradient=False)
temperature = paddle.to_tensor(0.5, stop_gradient=False)
contrastive(views, paddle.to_tensor([1, 0, 3, 2]), temperature).backward()
