"""A bare IPython shell with the extension loaded, and a way to run commands."""

import atexit
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from textwrap import dedent

import pytest
from IPython.core.interactiveshell import ExecutionResult, InteractiveShell
from traitlets.config import Config


@dataclass
class Outcome:
    result: ExecutionResult
    out: str
    err: str

    @property
    def error(self):
        return self.result.error_in_exec or self.result.error_before_exec


@pytest.fixture
def shell(monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    InteractiveShell.clear_instance()
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.run_line_magic("load_ext", "sot_notebook")
    yield shell
    # Each shell's exit handler collects garbage, which adds up to longer than the tests take.
    atexit.unregister(shell.atexit_operations)
    InteractiveShell.clear_instance()


@pytest.fixture
def run(shell, capsys):
    """Run a cell. Unless `fails` is given, it must succeed."""

    def run(cell, fails=False):
        result = shell.run_cell(dedent(cell).removeprefix("\n"), store_history=True)
        out, err = (re.sub(r"\x1b\[[\d;]*m", "", text) for text in capsys.readouterr())
        assert result.success != fails, out + err
        return Outcome(result, out, err)

    return run


@pytest.fixture
def ns(shell):
    return shell.user_ns


@pytest.fixture
def python(tmp_path):
    """Run Python in a temporary folder, after writing `files` there."""

    def python(*arguments, files=(), **environment):
        for name, source in dict(files).items():
            (tmp_path / name).write_text(dedent(source).removeprefix("\n"), encoding="utf-8")
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env={**os.environ, "IPYTHONDIR": str(tmp_path / "ipython"), **environment},
            capture_output=True,
            text=True,
            timeout=120,
        )

    return python
