"""The models of paddle.vision, and the larger layers of paddle.nn."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import paddle
from paddle import nn
from paddle.vision import models

from benchmarks.library_setups.faults import Setup


class Sequences(nn.Layer):
    """A classifier around a layer that reads a sequence."""

    def __init__(self, body: Callable[[], nn.Layer], width: int = 16) -> None:
        super().__init__()
        self.body, self.head = body(), nn.Linear(width, 3)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        h = self.body(x, x) if isinstance(self.body, nn.Transformer) else self.body(x)
        return self.head((h[0] if isinstance(h, tuple) else h).mean(1))


def train(build: Callable[[], Any], shape: list[int], fault: str, steps: int) -> None:
    """Momentum for images and AdamW for sequences, with warm-up, decay and clipping."""
    paddle.seed(0)
    model = build()
    rate = {"rate_zero": 0.0, "rate_too_high": 30.0}.get(fault, 0.003)
    decay = paddle.optimizer.lr.CosineAnnealingDecay(rate, steps)
    schedule = paddle.optimizer.lr.LinearWarmup(decay, 4, 0.0, rate) if rate else decay
    kind = paddle.optimizer.Momentum if len(shape) == 4 else paddle.optimizer.AdamW
    settings = {"weight_decay": 1e-4, "grad_clip": nn.ClipGradByGlobalNorm(1.0)}
    optimizer = kind(schedule, parameters=model.parameters(), **settings)  # planted: rate_zero
    if fault == "model_rebuilt":
        model = build()  # planted: model_rebuilt

    def loss() -> paddle.Tensor:
        scores = model(paddle.randn(shape))  # planted: no_eval
        if fault == "softmax_twice":
            scores = nn.functional.softmax(scores)  # planted: softmax_twice
        return nn.functional.cross_entropy(scores, paddle.randint(0, 3, shape[:1]))

    for step in range(steps):
        loss().backward()  # planted: never_cleared
        if fault == "cleared_early":
            optimizer.clear_grad()  # planted: cleared_early
        optimizer.step()  # planted: rate_too_high
        schedule.step()
        if fault != "never_cleared":
            optimizer.clear_grad()
        if step == steps // 2:
            if fault != "no_eval":
                model.eval()  # planted: left_in_eval
            with paddle.no_grad():
                loss()
            if fault != "left_in_eval":
                model.train()


def setups() -> Iterator[Setup]:
    image, sequence = [4, 3, 32, 32], [4, 6, 16]

    def encoder() -> nn.Layer:
        return nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32), 6)

    for name, build, shape, fault in [
        ("LeNet", partial(models.LeNet, 3), [4, 1, 28, 28], "softmax_twice"),
        ("MobileNetV1", partial(models.MobileNetV1, 0.25, 3), image, "left_in_eval"),
        ("MobileNetV3", partial(models.MobileNetV3Small, 0.5, 3), image, "no_eval"),
        ("ShuffleNetV2", partial(models.ShuffleNetV2, 0.25, num_classes=3), image, "cleared_early"),
        ("SqueezeNet", partial(models.SqueezeNet, "1.1", 3), image, "never_cleared"),
        ("TransformerEncoder", partial(Sequences, encoder), sequence, "rate_too_high"),
        (
            "Transformer",
            partial(Sequences, partial(nn.Transformer, 16, 2, 1, 1, 32)),
            sequence,
            "model_rebuilt",
        ),
        ("LSTM", partial(Sequences, partial(nn.LSTM, 16, 8, 2, "bidirect")), sequence, "rate_zero"),
        ("GRU", partial(Sequences, partial(nn.GRU, 16, 16)), sequence, "never_cleared"),
    ]:
        yield Setup(f"Paddle {name}", "paddle", partial(train, build, shape), fault)
