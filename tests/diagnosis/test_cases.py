"""A case's first line gives the finding to expect, and its marks give the lines."""

import re
from pathlib import Path

import numpy as np
import pytest

from sot_notebook.engine import Tensor

FOLDER = Path(__file__).parent.parent / "cases" / "backward"
# Those in engine/models use too much of Paddle's API to be ported to PyTorch, as the others are.
CASES = sorted([*FOLDER.glob("paddle/*.py"), *FOLDER.glob("engine/**/*.py")])

each_case = pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)


def parse(path):
    """The source without its marks, and the verdict that they ask for."""
    lines = path.read_text().splitlines()
    marks = {m[1]: n for n, line in enumerate(lines, 1) if (m := re.search(r"# <- (\w+)", line))}
    source = "\n".join(["pass", *(re.sub(r"\s*# <- \w+", "", line) for line in lines[1:])]) + "\n"
    kind = lines[0].split()[-1]
    return source, [] if kind == "clean" else [(kind, marks["origin"], marks.get("write"))]


def verdicts(report):
    return [(f.kind, f.origin.lineno, f.write and f.write.lineno) for f in report.findings]


def gradients(names):
    """The bytes of every gradient and parameter that a cell left behind."""
    tensors = {name: value for name, value in names.items() if isinstance(value, Tensor)}
    for name, value in names.items():
        if hasattr(value, "named_parameters") and not isinstance(value, type):
            tensors.update(value.named_parameters(prefix=name))
    return {
        name: (
            tensor.numpy().tobytes(),
            tensor.grad is not None and np.asarray(tensor.grad).tobytes(),
        )
        for name, tensor in tensors.items()
    }


@each_case
def test_the_only_finding_is_on_the_marked_line(cell, path):
    source, expected = parse(path)
    assert verdicts(cell(source).diagnose()) == expected


def test_gradients_that_were_left_off_are_traced_to_the_switch(finding):
    source, _ = parse(FOLDER / "engine/models/gradients_left_off.py")
    switch = source.splitlines().index("    paddle.set_grad_enabled(False)") + 1
    assert re.search(rf"switched off at \S+ line {switch}\.", finding(source).message)


@each_case
def test_observing_changes_no_bit_and_no_exception(cell, path):
    source, _ = parse(path)
    plain, observed = cell(source).run(), cell(source)
    observed.diagnose()
    assert gradients(observed.names) == gradients(plain.names) != {}
    assert type(observed.error) is type(plain.error)
