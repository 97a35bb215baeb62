"""Makes a random function from a seed, and compares its plan with its ops."""

import random

import numpy as np

import sot_notebook.engine as paddle
from tests.plans.running import assert_same_as_a_plan

FORMS = [
    "{} + {}",
    "{} * {}",
    "{} - {} * 0.3",
    "{} / ({}.abs() + 1)",
    "({} + {}).tanh()",
    "({} - {}).sigmoid() ** 2",
    "F.relu({}) + {}",
    "F.gelu({} + row) - {}",
    "paddle.maximum({}, {})",
    "paddle.where(x > 0, {}, {})",
    "{} * column + {}",
    "F.softmax({} * 0.5) * {}",
    "F.softmax({}, 0) + {}",
    "F.log_softmax({} + {})",
    "F.layer_norm({} + {}, [width], row, row)",
    "F.rms_norm({}, [width], row) + {}",
    "{} - ({} * x).mean(-1, keepdim=True)",
    "{} * {}.square().sum(-1).unsqueeze(-1).log1p()",
    "{} * ({} * 0.1).mean()",
    "{} + {}.sum(0)",
    "{} * F.cross_entropy({} + row, labels, ignore_index=2, reduction='none').unsqueeze(-1)",
    "({} @ square + row) * 0.1 + {}",
    "({}.T * 2).T + {}.detach()",
    "paddle.concat([{}[:, 4:], {}[:, :4]], 1)",
    "(lambda t: paddle.concat([t[:, :3] * 2, t[:, 5:], t[:, 3:5]], 1))({} + {})",
    "(lambda t: t[0] * t[1] + t[0])(paddle.stack([{}, {}], 1).transpose([1, 0, 2]))",
    "{}.reshape([-1]).exp().reshape(x.shape) + {}",
    "F.dropout({}, 0.25) + {}",
    "{}.astype('float16').square().astype(x.dtype) + {}",
]
ODD = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e30, 1e-42]


def random_function(rng, width, lengths):
    names, lines = ["x"], []
    for number in range(rng.choice(lengths)):
        form = rng.choice(FORMS).format(rng.choice(names[-3:]), rng.choice(names))
        lines.append(f"t{number} = {form}")
        names.append(f"t{number}")
    results = ", ".join([names[-1], *rng.choices(names, k=rng.randrange(3))])
    scope = {"F": paddle.nn.functional, "paddle": paddle, "width": width}
    header = "def function(x, row, column, square, labels):"
    exec("\n    ".join([header, *lines, f"return {results}"]), scope)
    return scope["function"]


def check(seed, lengths, sizes, place="cpu"):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    (rows, width), dtype = rng.choice(sizes), rng.choice(["float32"] * 3 + ["float64"])
    shapes = (rows, width), (width,), (rows, 1), (width, width)
    arrays = [numbers.standard_normal(shape).astype(dtype) for shape in shapes]
    if rows and rng.random() < 0.5:
        arrays[0][rng.randrange(rows), :3] = rng.choices(ODD, k=3)
    tensors = [paddle.to_tensor(array, place=place) for array in arrays]
    for tensor in tensors:
        tensor.stop_gradient = tensor is not tensors[0] and rng.random() < 0.3
    labels = paddle.to_tensor(numbers.integers(0, 6, rows), place=place)
    return assert_same_as_a_plan(random_function(rng, width, lengths), *tensors, labels)
