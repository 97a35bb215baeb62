"""One fault is planted at a random place in a random graph, among decoys, and must be found."""

import random

import pytest

UNARY = [
    "paddle.tanh({a})",
    "F.sigmoid({a})",
    "{a} * 0.5 + 0.1",
    "{a}.T",
    "paddle.tanh({a} @ mix)",
    "F.softmax({a})",
    "paddle.sqrt({a} * {a} + 1.0)",
    "paddle.log(1.5 + paddle.sin({a}))",
    "{a} - {a}.mean(axis=0, keepdim=True) / 2",
    "paddle.concat([{a}[1:], {a}[:1]])",
    "{a}[[2, 0, 1]].reshape([9]).reshape([3, 3])",
    # Decoys: each has a non-finite value or a cut that does no harm.
    "F.softmax({a} + future) + {a}",
    "paddle.where(corner, {a}, {a} + paddle.log(1.0 - 2.0 * spike))",
    "{a} + 0.1 * ({a}.round() - {a}).detach()",
    "{a} + 0 * len([float({a}.sum()), ({a} / 0.0).numpy()])",
]
BINARY = ["{a} + {b}", "paddle.tanh({a} * {b})", "paddle.tanh({a} @ {b})", "({a} - {b}) / 2"]

# A fault is lines that define {v} from {a}, with the one to blame first.
FAULTS = {
    "forward NaN": ("nonfinite", ["{v} = paddle.log({a} * {a} * (1 - spike) + 1 - 2 * spike)"]),
    "forward Inf": ("nonfinite", ["{v} = {a} / (1 - spike)", "{v} = {v} - {v} + {a}"]),
    "infinite slope": ("nonfinite", ["{v} = paddle.sqrt(({a} * {a} + 1) * (1 - spike))"]),
    "unused branch": (
        "nonfinite",
        [
            "{v} = paddle.exp(paddle.tanh({a}) + 200 * spike)",
            "{v} = paddle.where(corner, {a}, {v})",
        ],
    ),
    "empty row": (
        "nonfinite",
        ["{v} = F.softmax({a} + future + future.T + paddle.log(1 - spike))"],
    ),
    "hook": ("raises", ["{v} = {a} * 1.5", "{v}.register_hook(lambda grad: {{}}['missing'])"]),
    "write": ("raises", ["{v} = paddle.tanh({a})", "{v}[0] = 0.0"]),
    "detach": ("nograd", ["{v} = ({a} * lost).detach()", "{v} = {a} + {v} @ mix"]),
    "numpy": (
        "nograd",
        ["host = ({a} * lost).numpy()", "host = host * 2", "{v} = {a} + paddle.to_tensor(host)"],
    ),
    "item": ("nograd", ["gain = lost.sum().item()", "{v} = {a} * (gain + 1)"]),
}

PRELUDE = """\
v0, mix, lost = (paddle.to_tensor(paddle.rand([3, 3]), stop_gradient=False) for _ in range(3))
spike = paddle.to_tensor([[1.0, 0.0, 0.0], [0.0, 0.0, 0.0], [0.0, 0.0, 0.0]])
corner = spike > 0
future = paddle.triu(paddle.full([3, 3], float("-inf")), diagonal=1)
""".splitlines()


def program(seed, fault_lines):
    """A graph in which every value feeds the loss, and the number of the fault's first line."""
    rng = random.Random(seed)
    lines, size = list(PRELUDE), rng.randint(4, 14)
    planted, origin = rng.randint(1, size), None
    for number in range(1, size + 1):
        names = {"v": f"v{number}", "a": f"v{rng.randrange(number)}", "b": f"v{number - 1}"}
        if number == planted and fault_lines:
            origin = len(lines) + 1
            lines += [line.format(**names) for line in fault_lines]
        else:
            lines.append(f"v{number} = " + rng.choice(UNARY + BINARY * 2).format(**names))
    terms = " + ".join(f"((v{number} - 2.0) ** 2).mean()" for number in range(1, size + 1))
    return "\n".join([*lines, f"({terms}).backward()", ""]), origin


@pytest.mark.parametrize("fault", FAULTS)
def test_the_planted_line_is_the_only_one_blamed(diagnose, fault):
    kind, lines = FAULTS[fault]
    for seed in range(12):
        source, origin = program(f"{fault} {seed}", lines)
        found = [(finding.kind, finding.origin.lineno) for finding in diagnose(source).findings]
        assert found == [(kind, origin)], source


def test_decoys_alone_raise_no_alarm(diagnose):
    for seed in range(30):
        source, _ = program(seed, [])
        assert diagnose(source).findings == (), source
