# expect: nonfinite
# The angle between two unit vectors that coincide, in the fourth step of a loop.
direction = paddle.to_tensor([1.0, 0.0], stop_gradient=False)
for goal in ([0.0, 1.0], [0.6, 0.8], [0.8, 0.6], [1.0, 0.0], [1.0, 0.0]):
    cosine = (direction * paddle.to_tensor(goal)).sum()
    angle = paddle.acos(cosine)  # <- origin
    (angle**2).backward()
