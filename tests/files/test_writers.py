"""Every writer leaves the earlier file whole when it fails."""

import itertools
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import sot_notebook.engine as paddle
from sot_notebook.engine.amp.debugging.workbook import write_workbook
from sot_notebook.trace import atomic
from sot_notebook.trace.files import save
from sot_notebook.trace.numerics import Checked, Compared, Numerics
from sot_notebook.widgets.html import to_html

resource = pytest.importorskip("resource")

CHECKED = Checked("exp", "t", "fp16", 4, 0, 0, 0, 1.0, 1.0, 1.0)
RUN = Numerics("engine", "Python 3.11", comparison=(Compared(CHECKED, CHECKED),))
WRITERS = {
    "save": lambda path: save(RUN, path),
    "to_html": lambda path: to_html(replace(RUN, title="new"), path),
    "workbook": lambda path: write_workbook(path, {"worker": RUN.comparison}, 1),
    "checkpoint": lambda path: paddle.save({"w": paddle.ones([100])}, path),
}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "é 模型").write_bytes(b"earlier")
    return tmp_path / "é 模型"


@pytest.mark.parametrize("writer", WRITERS)
def test_a_disk_that_fills_up_part_way(path, writer):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match=f"File too large.*{path.name}"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        try:
            WRITERS[writer](path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == b"earlier"
    assert list(path.parent.iterdir()) == [path]


def interrupter(turn):
    """A trace function that interrupts at that line of those which `atomic` runs."""
    lines = itertools.count()

    def trace(frame, event, argument):
        if frame.f_code.co_filename != atomic.__file__:
            return None
        if event == "line" and next(lines) == turn:
            raise KeyboardInterrupt
        return trace

    return trace


def is_interrupted(path, turn):
    sys.settrace(interrupter(turn))
    try:
        atomic.write_atomically(path, b"later")
    except KeyboardInterrupt:
        return True
    return False


# An interrupt between `open` and its `with` leaves the draft for the collector to close.
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_an_interrupt_at_any_line(path):
    seen = set()
    for turn in itertools.count():
        path.write_bytes(b"earlier")
        # A trace function that raises as a handler ends leaves its thread handling that exception.
        with ThreadPoolExecutor(1) as thread:
            if not thread.submit(is_interrupted, path, turn).result():
                break
        seen.add(path.read_bytes())
        assert list(path.parent.iterdir()) == [path]
    assert seen == {b"earlier", b"later"}


def test_a_link_and_the_files_permissions_are_kept(path):
    path.chmod(0o600)
    link = path.with_name("link")
    link.symlink_to(path)
    atomic.write_atomically(link, b"later")
    assert link.is_symlink()
    assert path.read_bytes() == b"later"
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_read_only_file_is_not_replaced(path, monkeypatch):
    # Not by chmod, which does not bind the root user.
    monkeypatch.setattr(os, "access", lambda *arguments: False)
    with pytest.raises(PermissionError, match=path.name):
        atomic.write_atomically(path, b"later")
    assert path.read_bytes() == b"earlier"


def test_a_missing_folder_is_named_as_the_user_gave_it(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent/run\.json"):
        save(RUN, tmp_path / "absent" / "run.json")
