# expect: nograd
# The router's score does not weight the expert's output.
nn = paddle.nn
router, experts = nn.Linear(4, 2), nn.LayerList([nn.Linear(4, 1) for _ in range(2)])
opt = paddle.optimizer.SGD(0.1, router.parameters() + experts.parameters())
def predict(x):
    chosen = router(x).argmax(-1, keepdim=True)  # <- origin
    return paddle.concat([expert(x) for expert in experts], 1).take_along_axis(chosen, 1)
predict(paddle.randn([8, 4])).square().mean().backward()
opt.step()
