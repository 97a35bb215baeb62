# expect: clean
# The teacher follows by a moving average, and the accuracy is only reported.
import copy
nn = paddle.nn
model = nn.Sequential(nn.Conv2D(2, 4, 3), nn.BatchNorm2D(4), nn.ReLU(), nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(4, 3))
ema = copy.deepcopy(model)
opt, metric = paddle.optimizer.Momentum(0.1, parameters=model.parameters()), paddle.metric.Accuracy()
loader = paddle.io.DataLoader(paddle.io.TensorDataset([paddle.randn([8, 2, 5, 5]), paddle.randint(0, 3, [8, 1])]), batch_size=4)
for _ in range(2):
    for x, y in loader:
        logits = model(x)
        metric.update(metric.compute(logits, y))
        with paddle.no_grad():
            soft = F.softmax(ema(x))
        loss = F.cross_entropy(logits, y) + F.kl_div(F.log_softmax(logits), soft)
        loss.backward()
        opt.step()
        opt.clear_grad()
        for slow, quick in zip(ema.parameters(), model.parameters(), strict=True):
            slow.set_value(0.9 * slow + 0.1 * quick)
