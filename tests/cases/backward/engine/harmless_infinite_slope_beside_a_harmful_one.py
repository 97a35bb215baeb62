# expect: nonfinite
# Two roots have an infinite slope. One's gradient ends at a constant, the other's at a parameter.
weight = paddle.to_tensor([0.0, 3.0], stop_gradient=False)
padded = paddle.concat([paddle.zeros([1]), weight])
reordered = padded[[2, 0, 1]]
lengths = paddle.sqrt(reordered[2:])  # <- origin
padding = paddle.sqrt(reordered[:2])
(padding.sum() + lengths.sum()).backward()
