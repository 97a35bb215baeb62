import dis
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
STATIC = Path("sot_notebook/widgets/static")


def check(root):
    command = [sys.executable, root / "labextension" / "build.py", "--check"]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    return subprocess.run(command, capture_output=True, text=True, env=environment)


def test_the_committed_bundles_and_types_are_fresh():
    result = check(ROOT)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("edited", "complaint"), [("views/format.ts", "bundles"), ("run/records.ts", "types")]
)
def test_an_edit_makes_them_stale(tmp_path, edited, complaint):
    skipped = shutil.ignore_patterns("node_modules")
    for folder in ("labextension", STATIC):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=skipped)
    with (tmp_path / "labextension" / "src" / edited).open("a") as file:
        file.write("// edited\n")
    result = check(tmp_path)
    assert result.returncode == 1
    assert f"{complaint} are stale" in result.stderr


def test_every_opcode_of_this_python_has_plain_words():
    file = ROOT / "labextension/src/views/translation/opcodes.json"
    described = {name for names in json.loads(file.read_bytes()) for name in names.split()}
    # Numbers from 256 up belong to the compiler, and never reach a code object.
    real = {name for name, number in dis.opmap.items() if number < 256}
    assert {name for name in real - described if not name.startswith("INSTRUMENTED_")} == set()


def test_the_lock_file_names_no_registry():
    packages = json.loads((ROOT / "labextension/package-lock.json").read_bytes())["packages"]
    assert [name for name, package in packages.items() if "resolved" in package] == []
