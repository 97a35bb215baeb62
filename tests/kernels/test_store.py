"""The disk cache, and what happens when a kernel cannot be had."""

import os
import subprocess
import sys

import pytest

import sot_notebook.engine as paddle
from sot_notebook.engine.kernels.cpu import loops, store
from tests.plans.running import Planned

PROGRAM = """
import sys
import sot_notebook.engine as paddle
from sot_notebook import record
from sot_notebook.engine.kernels import compiling

if sys.argv[1] == "hot":
    compiling.WORK_BEFORE_ANY = compiling.WORK_BEFORE_EACH = 0
x, function = paddle.ones([1 << 18]), paddle.jit.to_static(lambda x: (x * 2 + x).sum())
with record() as trace:
    totals = [function(x).item() for _ in range(12)]
kernels = [kernel for kernel in trace.graphs[0].kernels if "fused" in kernel.name]
print(totals[-1], len(kernels), "numba" in sys.modules)
"""


def start(folder, mode="hot"):
    environment = {**os.environ, "SOT_NOTEBOOK_CACHE": str(folder)}
    command = [sys.executable, "-c", PROGRAM, mode]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def printed(process):
    return process.communicate()[0].split()


def test_two_processes_fill_it_and_a_third_needs_no_numba(tmp_path):
    racing = [start(tmp_path), start(tmp_path)]
    assert [printed(each)[:2] for each in racing] == [["786432.0", "1"]] * 2
    assert len(list(tmp_path.iterdir())) == 1
    assert printed(start(tmp_path)) == ["786432.0", "1", "False"]

    (stored,) = tmp_path.iterdir()
    stored.write_bytes(stored.read_bytes()[:-9])
    assert printed(start(tmp_path)) == ["786432.0", "1", "True"]
    assert printed(start(tmp_path)) == ["786432.0", "1", "False"]


def test_a_short_program_compiles_nothing(tmp_path):
    assert printed(start(tmp_path, "cold")) == ["786432.0", "0", "False"]


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"]
)
def test_a_damaged_file_is_not_loaded(cache_folder, damage):
    store.write("damaged", b"code")
    assert store.read("damaged") == b"code"
    path = cache_folder / "damaged"
    path.write_bytes(damage(path.read_bytes()))
    assert store.read("damaged") is None


def test_another_kernels_file_is_not_loaded(cache_folder):
    store.write("first", b"code")
    (cache_folder / "first").rename(cache_folder / "second")
    assert store.read("second") is None


def test_a_folder_that_cannot_be_written_costs_a_warning(compiling, monkeypatch, tmp_path):
    # Unlike a permission, a file in the way stops root too.
    (tmp_path / "file").touch()
    monkeypatch.setenv("SOT_NOTEBOOK_CACHE", str(tmp_path / "file" / "kernels"))
    planned = Planned(lambda x: x - x * x * x - x)
    with pytest.warns(RuntimeWarning, match="SOT_NOTEBOOK_CACHE"):
        results = [planned(paddle.ones([1 << 18])) for _ in range(8)]
    assert planned.kernels and (results[-1] == -1).all()


def test_a_kernel_that_cannot_be_built_costs_a_warning(compiling, monkeypatch):
    monkeypatch.delenv("SOT_NOTEBOOK_RAISE_FAULTS")
    monkeypatch.setattr(loops, "_CAPSULE", b"a later NumPy")
    planned = Planned(lambda x: (x * 2).exp() - x * x)
    with pytest.warns(RuntimeWarning, match="run one by one"):
        results = [planned(paddle.zeros([1 << 18])) for _ in range(8)]
    assert planned.reasons("forward")[-1] == "one of its kernels could not be compiled"
    assert (results[-1] == 1).all()
