"""Models under Lightning's own loop, with its validation, accumulation and mixed precision."""

import logging
from collections.abc import Iterator
from functools import partial
from typing import Any

import lightning
import torch
from torch import nn
from torch.nn import functional

from benchmarks.library_setups.faults import Setup


class Classifier(lightning.LightningModule):
    def __init__(self, fault: str, steps: int) -> None:
        super().__init__()
        self.fault, self.steps = fault, steps
        hidden = nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1)
        self.net = nn.Sequential(*hidden, nn.Linear(16, 3))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        scores = self.net(batch[0])
        if self.fault == "softmax_twice":
            scores = scores.softmax(1)  # planted: softmax_twice
        return functional.cross_entropy(scores, batch[1])

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.log("loss", functional.cross_entropy(self.net(batch[0]), batch[1]))

    def configure_optimizers(self) -> Any:
        rate = 0.0 if self.fault == "rate_zero" else 0.05
        optimizer = torch.optim.SGD(self.parameters(), rate, 0.9)  # planted: rate_zero
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=self.steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


class Adversaries(lightning.LightningModule):
    def __init__(self, fault: str, steps: int) -> None:
        super().__init__()
        self.fault, self.automatic_optimization = fault, False
        self.maker = nn.Sequential(
            nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 6)
        )
        self.judge = nn.Sequential(nn.Linear(6, 16), nn.LeakyReLU(), nn.Dropout(), nn.Linear(16, 1))

    def training_step(self, batch: list[torch.Tensor]) -> None:
        for turn, optimizer in enumerate(self.optimizers()):
            self.toggle_optimizer(optimizer)
            fake = self.judge(self.maker(torch.randn_like(batch[0])))
            loss = functional.softplus(fake if turn else -fake).mean()
            loss = loss + turn * functional.softplus(-self.judge(batch[0])).mean()
            self.manual_backward(loss)  # planted: never_cleared
            optimizer.step()
            if self.fault != "never_cleared" or not turn:
                optimizer.zero_grad()
            self.untoggle_optimizer(optimizer)

    def configure_optimizers(self) -> Any:
        return [torch.optim.Adam(net.parameters(), 2e-4) for net in (self.maker, self.judge)]


def train(module: Any, settings: dict[str, Any], fault: str, steps: int) -> None:
    torch.manual_seed(0)
    data = torch.utils.data.TensorDataset(torch.randn(64, 6), torch.randint(3, (64,)))
    loader = torch.utils.data.DataLoader(data, batch_size=8, shuffle=True)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(
        accelerator="cpu", max_steps=steps, enable_model_summary=False, **quiet, **settings
    )
    trainer.fit(module(fault, steps), loader, loader)


def setups() -> Iterator[Setup]:
    logging.disable(logging.WARNING)
    mixed = {"precision": "bf16-mixed", "accumulate_grad_batches": 2, "gradient_clip_val": 1.0}
    yield Setup("Lightning", "torch", partial(train, Classifier, {}), "softmax_twice")
    yield Setup("Lightning, mixed", "torch", partial(train, Classifier, mixed), "rate_zero")
    yield Setup("Lightning, GAN", "torch", partial(train, Adversaries, {}), "never_cleared")
