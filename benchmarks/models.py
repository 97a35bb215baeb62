"""Training steps of the two models that are timed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.frameworks import Action, Framework

CLASSES = 10
BATCH, LENGTH, WIDTH, HEADS = 8, 64, 128, 4
_random = np.random.default_rng(0)


def noise(fw: Framework, *shape: int, wanted: bool = False) -> Any:
    return fw.tensor(_random.standard_normal(shape, np.float32), wanted)


def mlp(fw: Framework, rule: str = "SGD") -> Action:
    nn = fw.api.nn
    hidden = nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU()
    model = nn.Sequential(*hidden, nn.Linear(256, CLASSES))
    return _step(fw, model, model, noise(fw, 64, 128), rule)


def transformer(fw: Framework, prepare: Callable[[Any], Any] = lambda model: model) -> Action:
    nn, functional, permute = fw.api.nn, fw.api.nn.functional, fw.permute
    base: Any = fw.layer
    head_width = WIDTH // HEADS

    class Block(base):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.before_attention, self.before_mlp = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
            self.project, self.merge = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
            self.widen, self.narrow = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

        def attend(self, x: Any) -> Any:
            parts = self.project(x).reshape([BATCH, LENGTH, 3, HEADS, head_width])
            parts = permute(parts, [2, 0, 3, 1, 4])
            scores = parts[0] @ permute(parts[1], [0, 1, 3, 2]) * head_width**-0.5
            heads = permute(functional.softmax(scores, -1) @ parts[2], [0, 2, 1, 3])
            return self.merge(heads.reshape([BATCH, LENGTH, WIDTH]))

        def forward(self, x: Any) -> Any:
            x = x + self.attend(self.before_attention(x))
            return x + self.narrow(functional.gelu(self.widen(self.before_mlp(x))))

    class Classifier(base):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.body, self.classify = nn.Sequential(Block(), Block()), nn.Linear(WIDTH, CLASSES)

        def forward(self, x: Any) -> Any:
            return self.classify(self.body(x).mean(1))

    model = Classifier()
    return _step(fw, model, prepare(model), noise(fw, BATCH, LENGTH, WIDTH))


def _step(fw: Framework, model: Any, forward: Any, inputs: Any, rule: str = "SGD") -> Action:
    labels = fw.tensor(_random.integers(0, CLASSES, inputs.shape[0]), False)
    update, clear = fw.optimize(model, rule)
    cross_entropy = fw.api.nn.functional.cross_entropy

    def step() -> None:
        cross_entropy(forward(inputs), labels).backward()
        update()
        clear()

    return step
