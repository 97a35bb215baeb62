"""Writes a random model as source, so that one of its lines can be changed or respelled."""

import contextlib
import itertools
import linecache
import random

WIDTH = 16
_MEAN = "mean(-1, keepdim=True)"
# Each op as it is first written, in other words, and with a fault. `x` is the latest value, `y` an
# earlier one, and `f` a linear layer of the line's own.
OPS = [
    ("f(x)", "f(x * 2) / 2 + f.bias / 2", "f(x) - f.bias"),
    ("f(x) + y", "y + f(x)", "f(x) + x"),
    ("F.relu(x)", "(x + x.abs()) / 2", "F.leaky_relu(x, 0.1)"),
    ("x.tanh()", "2 * F.sigmoid(2 * x) - 1", "F.softsign(x)"),
    ("F.silu(x)", "x * F.sigmoid(x)", "F.gelu(x)"),
    ("F.gelu(x)", "0.5 * x * (1 + (x * 0.5**0.5).erf())", "x * F.sigmoid(1.702 * x)"),
    ("x.sin()", "(x - 1.5707963268).cos()", "x.cos()"),
    ("x + y", "y - (-x)", "x - y"),
    ("x * F.sigmoid(y)", "x / (1 + (-y).exp())", "x * F.sigmoid(-y)"),
    ("x * 0.5", "x / 2", "x * 0.55"),
    ("F.softmax(x, -1) * 8", "F.log_softmax(x, -1).exp() * 8", "F.softmax(x, 1) * 8"),
    (
        f"F.layer_norm(x, [{WIDTH}])",
        f"(x - x.{_MEAN}) / ((x - x.{_MEAN}).square().{_MEAN} + 1e-5).sqrt()",
        f"x / (x.square().{_MEAN} + 1e-5).sqrt()",
    ),
    (
        "F.softmax(x @ swap(y, 0, 2, 1) / 4, -1) @ x",
        "F.softmax((x / 4) @ swap(y, 0, 2, 1), -1) @ x",
        "F.softmax(x @ swap(y, 0, 2, 1) / 3, -1) @ x",
    ),
    ("x.flip([1])", "fw.stack([x[:, -1 - n] for n in range(6)], 1)", "x.flip([2])"),
]
_numbers = itertools.count()


class RandomModel:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = [
            # Every third op is a layer, so that values neither die out nor all become alike.
            (
                self.random.choice(OPS if position % 3 else OPS[:2]),
                self.random.randrange(position + 1),
            )
            for position in range(self.random.randint(4, 14))
        ]

    def program(self, spellings, precision=contextlib.nullcontext):
        """`spellings` gives the column of `OPS` for each line. Op n is on line n + 2."""
        body = [
            f"    x, y, f = v[-1], v[{earlier}], layers[{position}]; v.append({op[column]})"
            for position, ((op, earlier), column) in enumerate(
                zip(self.lines, spellings, strict=True)
            )
        ]
        source = "\n".join(["def forward(v, layers, fw, F, swap):", *body, "    return v[-1]\n"])
        filename, names = f"model{next(_numbers)}.py", {}
        linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
        exec(compile(source, filename, "exec"), names)

        def train(kit):
            layers = kit.nn.Sequential(*(kit.linear(WIDTH, WIDTH, 1.5) for _ in self.lines))
            optimizer = kit.optimizer("Adam", layers, 0.003)
            for _ in range(2):
                values = [kit.data(4, 6, WIDTH), kit.data(4, 6, WIDTH)]
                with precision():
                    result = names["forward"](values, layers, kit.fw, kit.F, kit.swap)
                (result - kit.data(4, 6, WIDTH)).square().mean().backward()
                optimizer.step()
                kit.clear(optimizer)

        return train

    def as_written(self):
        return [0] * len(self.lines)

    def respelled(self):
        return [self.random.randrange(2) for _ in self.lines]
