"""`use_engine_as_paddle` changes the whole process, so each program here gets its own."""

import subprocess
import sys

import pytest

TUTORIAL = """
import sot_notebook
sot_notebook.use_engine_as_paddle()

import paddle
import paddle.nn.functional as F
from paddle.io import TensorDataset
from paddle.jit.sot import psdb
from paddle.static import InputSpec

sot_notebook.use_engine_as_paddle()
assert F is sot_notebook.engine.nn.functional and F.__spec__.name == F.__name__
print(paddle.__version__)
model = paddle.Model(paddle.nn.Linear(2, 1), InputSpec([None, 2]))
model.prepare(paddle.optimizer.SGD(0.1, model.parameters()), lambda x, y: F.mse_loss(x, y).sqrt())
model.fit(TensorDataset([paddle.ones([4, 2]), paddle.ones([4, 1])]), batch_size=2, verbose=0)
x = paddle.zeros([1])
x.stop_gradient = False
x.sqrt().backward()
try:
    import paddle.vision.transforms
except ImportError as error:
    print(error)
"""


def run(script, *runner):
    command = [sys.executable, *runner, script]
    done = subprocess.run(command, cwd=script.parent, capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.mark.parametrize("runner", [(), ("-m", "sot_notebook", "run")])
def test_a_tutorial_runs_with_its_own_imports(tmp_path, runner):
    (script := tmp_path / "tutorial.py").write_text(TUTORIAL)
    printed = run(script, *runner)
    assert printed.startswith("3.3.1")
    assert "paddle.vision is not in sot_notebook's engine" in printed
    assert "leave out use_engine_as_paddle()" in printed
    assert ("x.sqrt().backward()" in printed and "[engine" in printed) == bool(runner)


def test_it_refuses_once_paddle_is_imported(tmp_path):
    (tmp_path / "paddle.py").touch()
    (script := tmp_path / "late.py").write_text(
        "import paddle, sot_notebook\nsot_notebook.use_engine_as_paddle()"
    )
    assert "RuntimeError: PaddlePaddle is already imported" in run(script)
