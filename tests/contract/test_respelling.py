"""A verdict follows the mathematics of a program, however that is spelled."""

import random
import re
import sys

import pytest

from tests.autograd.cells import Cell

SPELLINGS = {
    "add": ["({a} + {b})", "({b} + {a})", "({a} - -{b})", "paddle.add({a}, {b})", "{a}.add({b})"],
    "subtract": [
        *("({a} - {b})", "({a} + -{b})", "(-{b} + {a})", "(-({b} - {a}))", "({a} + {b} * -1.0)"),
        *("paddle.subtract({a}, {b})", "{a}.subtract({b})"),
    ],
    "multiply": ["({a} * {b})", "({b} * {a})", "paddle.multiply({a}, {b})"],
    "matmul": ["({a} @ {b})", "paddle.matmul({a}, {b})", "{a}.matmul({b})"],
    "half": ["({a} * 0.5)", "(0.5 * {a})", "({a} / 2.0)"],
    "square": ["{a}.square()", "paddle.square({a})", "({a} ** 2)", "(lambda v: v * v)({a})"],
    **{
        name: [f"paddle.{name}({{a}})", f"{{a}}.{name}()"]
        for name in ("tanh", "sqrt", "log", "mean")
    },
}

# How the second network's output is used, and whether that alone shows it was meant to learn.
LOSSES = {
    "added branch": ("mean(square(subtract(add(main, other), y)))", True),
    "temporal difference": ("mean(square(subtract(subtract(main, half(other)), y)))", False),
    "target": ("mean(square(subtract(add(y, half(other)), main)))", False),
    "gate": ("mean(square(subtract(multiply(main, other), y)))", True),
    "sample weight": ("mean(multiply(square(subtract(main, y)), other))", False),
    "features": ("mean(square(subtract(matmul(tanh(other), head.weight), main)))", True),
    "added term": ("add(mean(square(main)), mean(square(other)))", True),
    "subtracted term": ("subtract(mean(square(main)), half(mean(square(other))))", True),
}
# A helper's body, and the kind of fault that it brings.
HELPERS = {
    "healthy": ("tanh(value)", None),
    "detach": ("tanh(value).detach()", "cut"),
    "root at zero": (
        "add(value, sqrt(multiply(square(value), paddle.zeros_like(value))))",
        "nonfinite",
    ),
    "negative log": ("log(subtract(tanh(value), paddle.full_like(value, 2.0)))", "nonfinite"),
}
HELPER_NAMES = ["prepare", "focal_loss", "std", "scale", "cross_entropy"]

PROGRAM = """\
{helper_line}
first, second, head = nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 2)
optimizer = paddle.optimizer.SGD(0.1, parameters=[*first.parameters(), {also}])
x, y = paddle.eye(2), paddle.ones([2, 2])
main = first(x)
other = {helper}(second(x))  # <- origin
{loss}.backward()
{step}
"""


def spell(formula, rng):
    functions = {
        name: lambda a, b=None, ways=ways: rng.choice(ways).format(a=a, b=b)
        for name, ways in SPELLINGS.items()
    }
    # Whatever is not a call of one of those stays as it is written.
    quoted = re.sub(
        r"paddle\.\w+\([^()]*\)|\b(main|other|y|value|head\.weight)\b", r'"\g<0>"', formula
    )
    return eval(quoted.replace(".detach()", ' + ".detach()"'), functions)


def renamed(source, rng):
    for name in ("x", "y", "main", "other", "optimizer"):
        source = re.sub(
            rf"(?<![\w.]){name}\b", rng.choice([name, f"target_{name}", f"{name}_loss"]), source
        )
    return source


@pytest.fixture
def packages(tmp_path, monkeypatch):
    folder = tmp_path / "site-packages"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield folder
    for path in folder.glob("*.py"):
        sys.modules.pop(path.stem, None)


def verdicts(producer, packages, rng, loss, body, optimizer):
    """Spell one program at random, and give each finding's kind and whether it is on the mark."""
    helper = rng.choice(HELPER_NAMES)
    definition = f"{helper} = lambda value: {body}"
    definition += f"; {helper}.__code__ = {helper}.__code__.replace(co_name={helper!r})"
    cell_line = definition
    if rng.random() < 0.5:
        module = f"helpers{len([*packages.iterdir()])}"
        framework = {"engine": "sot_notebook.engine"}.get(producer, producer)
        (packages / f"{module}.py").write_text(f"import {framework} as paddle\n{definition}\n")
        sys.path_importer_cache.pop(str(packages), None)
        cell_line = f"from {module} import {helper}"
    source = PROGRAM.format(
        helper_line=cell_line,
        helper=helper,
        loss=spell(loss, rng),
        also="*second.parameters()" if optimizer == "holds it" else "*head.parameters()",
        step="optimizer.step()" if optimizer != "never steps" else "",
    )
    cell = Cell(producer, source := renamed(source, rng))
    findings = cell.diagnose().findings
    lines = [found.stack[0].lineno for found in findings]
    return [
        (f.kind, line == cell.marks["origin"]) for f, line in zip(findings, lines, strict=True)
    ], source


@pytest.mark.parametrize("optimizer", ["holds it", "leaves it out", "never steps"])
@pytest.mark.parametrize("use", LOSSES)
def test_every_spelling_gets_the_one_right_verdict(producer, packages, use, optimizer):
    loss, looks_meant_to_learn = LOSSES[use]
    should_learn = optimizer == "holds it" or (optimizer == "never steps" and looks_meant_to_learn)
    for name, (body, fault) in HELPERS.items():
        kind = {"cut": "nograd" if should_learn else None}.get(fault, fault)
        for seed in range(6 if fault == "cut" else 1):
            rng = random.Random(f"{use} {optimizer} {name} {seed}")
            found, source = verdicts(producer, packages, rng, loss, spell(body, rng), optimizer)
            assert found == ([(kind, True)] if kind else []), source


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("paddle.as_tensor(value.numpy() * 2)", [("nograd", True)]),
        ("value.numpy().any() and paddle.as_tensor([[1.0, 2.0], [3.0, 4.0]])", []),
    ],
    ids=["carried", "only tested"],
)
def test_a_round_trip_is_judged_alike_in_a_cell_and_in_a_package(
    producer, packages, body, expected
):
    body = body.replace("value.", "value.detach().")
    body = body if producer == "torch" else body.replace("as_tensor", "to_tensor")
    for seed in range(6):
        rng = random.Random(seed)
        found, source = verdicts(producer, packages, rng, LOSSES["features"][0], body, "holds it")
        assert found == expected, source
