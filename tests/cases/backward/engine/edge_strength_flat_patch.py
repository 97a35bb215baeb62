# expect: nonfinite
# An edge-matching loss on an image that has a perfectly flat corner.
def edge_strength(image):
    dx = image[:-1, 1:] - image[:-1, :-1]
    dy = image[1:, :-1] - image[:-1, :-1]
    energy = dx**2 + dy**2
    return paddle.sqrt(energy)  # <- origin

canvas = paddle.to_tensor([[0.5, 0.5, 0.9], [0.5, 0.2, 0.4], [0.1, 0.7, 0.3]], stop_gradient=False)
reference = paddle.arange(9.0).reshape([3, 3]) / 9
pixel = paddle.sqrt(((canvas - reference) ** 2).mean())
edges = (edge_strength(canvas) - edge_strength(reference)).abs().mean()
(pixel + 0.5 * edges).backward()
