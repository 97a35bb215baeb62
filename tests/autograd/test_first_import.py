"""Making the first optimizer imports Dynamo, in the middle of a run. That needs a new process."""

import subprocess
import sys

import pytest

SCRIPT = """\
import sys
import torch, sot_notebook

def size(x):
    return (x * x).sqrt()

assert "torch._dynamo" not in sys.modules
with sot_notebook.backward_debug() as report:
    weight = torch.nn.Parameter(torch.zeros(2))
    optimizer = torch.optim.SGD([weight], lr=0.1)
    assert "torch._dynamo" in sys.modules
    torch.compile(size, backend="aot_eager")(weight).sum().backward()
method = torch.optim.SGD._init_group  # Dynamo has wrapped it for good.
assert method.__wrapped__.__code__.co_filename.startswith(torch.__path__[0])
print(report.findings[0].origin.line, *report.notes, sep="\\n")
"""


@pytest.mark.torch
def test_the_run_that_imports_dynamo_sees_inside_compiled_code_and_misses_no_hook(tmp_path):
    (script := tmp_path / "first.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    line, note = done.stdout.splitlines()
    assert line == "return (x * x).sqrt()"
    assert note.startswith("The line inside the compiled region")
