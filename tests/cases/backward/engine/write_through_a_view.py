# expect: raises
# A row of a saved result is cleared through a view of it.
weight = paddle.to_tensor([[0.1, 0.2], [0.3, 0.4]], stop_gradient=False)
growth = paddle.exp(weight)  # <- origin
loss = (growth + weight).sum()
row = growth.detach()[0]
row.zero_()  # <- write
loss.backward()
