"""Runs, compares or openly skips each block of the manual. See docs/developing/development.md."""

import json
import os
import re
import subprocess
import sys
from dataclasses import asdict
from functools import cache
from pathlib import Path

import nbformat
import pytest

from tests.needs import missing
from tests.release.pages import PAGES, ROOT, blocks

CELLS = ("python", "ipython")


def is_followed(block):
    """Whether the block is something to do, unlike output or a quotation."""
    if {"from", "not run"} & block.marks.keys():
        return False
    return "file" in block.marks or block.language in (*CELLS, "sh")


def follow(page, folder):
    """The output and the error of each block that can be followed here, by its line."""
    wanted = [
        asdict(block)
        for block in blocks(page)
        if is_followed(block) and not any(map(missing, block.marks.get("needs", "").split()))
    ]
    request, reply, work = folder / "blocks.json", folder / "outcomes.json", folder / "work"
    request.write_text(json.dumps(wanted))
    work.mkdir()
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    # An install command that lacks its mark must fail, and not change this environment.
    variables = {"PATH": path, "IPYTHONDIR": str(folder / "ipython"), "PIP_NO_INDEX": "1"}
    subprocess.run(
        [sys.executable, Path(__file__).with_name("reader.py"), request, reply],
        cwd=work,
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        check=True,
        timeout=600,
    )
    return {int(line): outcome for line, outcome in json.loads(reply.read_bytes()).items()}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    return cache(lambda page: follow(page, tmp_path_factory.mktemp(page.stem)))


def occurs(shown, text):
    """White space and the Python version may differ, and `...` stands for anything."""
    shown, text = (
        " ".join(re.sub(r"Python 3\.\d+|\^{2,}", " ", each).split()) for each in (shown, text)
    )
    return re.search(".*".join(re.escape(part.strip()) for part in shown.split("...")), text)


def contents(path):
    """A file's text, or a notebook's cells with their stored outputs."""
    if path.suffix != ".ipynb":
        return path.read_text(encoding="utf-8")
    parts = []
    for cell in nbformat.read(path, as_version=4).cells:
        parts.append(cell.source)
        for output in cell.get("outputs", ()):
            parts.append(output.get("text") or output.get("data", {}).get("text/plain", ""))
    return "\n".join(parts)


def check(block, code, outcomes):
    """`code` is the block itself or, for a block of output, the last code above it."""
    if reason := block.marks.get("not run"):
        pytest.skip(f"not run: {reason}")
    if source := block.marks.get("from"):
        assert occurs(block.text, contents(ROOT / source)), f"{source} does not hold this block"
        return
    assert is_followed(code), "Nothing checks this block. See docs/developing/development.md."
    output, error = outcomes()[code.line]
    if block is not code:
        assert occurs(block.text, output), f"The block at line {code.line} printed:\n{output}"
        return
    assert error == block.marks.get("raises"), output
    last_line = block.text.rstrip().rpartition("\n")[2]
    if block.language in CELLS and output and (claim := last_line.partition("  # ")[2]):
        assert occurs(claim, output), f"The last comment is not in the output:\n{output}"


def with_their_code(page):
    code = None
    for block in blocks(page):
        if block.language != "text" or "file" in block.marks or code is None:
            code = block
        yield block, code


def every_block():
    for page in PAGES:
        for block, code in with_their_code(page):
            marks = [getattr(pytest.mark, need) for need in code.marks.get("needs", "").split()]
            yield pytest.param(page, block, code, marks=marks, id=f"{page.name}:{block.line}")


@pytest.mark.parametrize(("page", "block", "code"), list(every_block()))
def test_the_block_is_true(page, block, code, outcomes):
    check(block, code, lambda: outcomes(page))


def test_false_and_unchecked_blocks_fail(tmp_path):
    verdicts = {
        "```python\n1 + 1  # 2\n```": True,
        "```python\n1 + 1  # 3\n```": False,
        "```text\n2\n```": True,
        "```text\n4\n```": False,
        "```python\nundefined\n```": False,
        "<!-- raises: KeyError -->\n```python\n{}[0]\n```": True,
        "<!-- raises: KeyError -->\n```python\npass\n```": False,
        "<!-- file: a.txt -->\n```text\nwritten\n```": True,
        "```sh\ngrep written a.txt\n```": True,
        "```sh\ngrep absent a.txt\ntrue\n```": False,
        "<!-- from: pyproject.toml -->\n```toml\n[project] ... name\n```": True,
        "<!-- from: pyproject.toml -->\n```toml\n[absent]\n```": False,
        "```\nno language\n```": False,
    }
    page = tmp_path / "page.md"
    page.write_text("\n\n".join(verdicts))
    outcomes = follow(page, tmp_path)
    for (block, code), true in zip(with_their_code(page), verdicts.values(), strict=True):
        if true:
            check(block, code, lambda: outcomes)
        else:
            with pytest.raises(AssertionError):
                check(block, code, lambda: outcomes)
