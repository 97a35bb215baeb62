# expect: nonfinite
# Two float16 gradients are finite, and their sum is not.
weight = paddle.to_tensor([1e-3], dtype="float16", stop_gradient=False)
shared = weight.clone()  # <- origin
first = shared * 40000.0
second = shared * 40000.0
(first + second).sum().backward()
