"""`make demo` answers each of the six questions on a line of the cell, with no framework."""

import re
import subprocess
import sys

import pytest

from tests.release.pages import ROOT

DEMO_THEN_FRAMEWORKS = """
import runpy, sys
runpy.run_path("scripts/demo.py", run_name="__main__")
sys.exit(", ".join({"torch", "paddle"} & sys.modules.keys()) or 0)
"""

# For each question: the verdict's words, and the blamed line after its location.
ANSWERS = [
    ("Branches on tensor data", "if h.max() > 100:"),
    ("This keeps coming back", "return paddle.stack(history).mean(0)"),
    ("KeyError('scale') was caught", 'return h * settings["scale"]'),
    ("sample 37 of the dataset", "nn.functional.mse_loss(model(inputs.log()), target)"),
    ("not-updated: The gradients", "optimizer.clear_grad()"),
    ("softmax differs", "nn.functional.softmax((x / 2) @ x.T, axis=0)"),
]


@pytest.fixture(scope="module")
def sections():
    done = subprocess.run(
        [sys.executable, "-c", DEMO_THEN_FRAMEWORKS], cwd=ROOT, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    _, *answers = re.split(r"^\d\. .+\n-+$", done.stdout, flags=re.MULTILINE)
    assert len(answers) == len(ANSWERS)
    return [" ".join(answer.split()) for answer in answers]


@pytest.mark.parametrize("number", range(1, 7))
def test_the_question_gets_its_verdict_on_the_faulty_line(number, sections):
    verdict, line = ANSWERS[number - 1]
    assert verdict in sections[number - 1]
    assert re.search(rf"line \d+(, in <cell>)? {re.escape(line)}", sections[number - 1])
