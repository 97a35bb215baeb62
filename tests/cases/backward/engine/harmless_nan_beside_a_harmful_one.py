# expect: nonfinite
# Two ops make NaN in different rows of one tensor. Only the later one's row is used.
gain = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
unused = paddle.log(paddle.to_tensor([[-1.0, 1.0]]))
used = paddle.sqrt(paddle.to_tensor([[1.0, -4.0]]))  # <- origin
table = paddle.concat([unused, used]).T.reshape([4])
(table[1::2] * gain).sum().backward()
