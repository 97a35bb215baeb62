"""The tensor checker's dump files, as people have them."""

import gzip
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sot_notebook.engine.amp.debugging import dumps
from sot_notebook.trace.format.encoding import encode
from sot_notebook.trace.location import Location
from sot_notebook.trace.numerics import Checked, Numerics
from tests.files.seeded import ENCODINGS, corrupted, seeded

PLACE = Location("/data/模型.py", 3, 'print("[PRECISION] é")', "step", 2, (0, 5))
FIRST = Checked("exp", "权重", "fp16", 4, 0, 1, 0, float("inf"), 0.5, float("inf"), PLACE, "Net.a")
TENSORS = [FIRST, replace(FIRST, op="log", location=None, layer="", device="gpu:0")]

counts = st.integers(0, 2**40)
figures = st.floats(allow_nan=False).map(lambda number: float(f"{number:e}"))
locations = st.builds(Location, st.text(), counts, st.text(), cell=st.none() | counts)
tensors = st.builds(
    Checked,
    *(st.sampled_from(["exp", "matmul_grad"]), st.text("aé_.@,=[] ", max_size=8), st.just("fp32")),
    *(counts, counts, counts, counts, figures, figures, figures, st.none() | locations, st.text()),
)


def written(folder, content):
    writer = dumps.DumpWriter(folder)
    for checked in content:
        writer.write(checked)
    return folder / "worker_cpu"


@pytest.fixture
def path(tmp_path):
    return written(tmp_path, TENSORS)


@seeded
@given(st.lists(tensors, min_size=1, max_size=3))
def test_any_dump_reads_as_it_was_written(tmp_path, content):
    assert dumps.read(written(tmp_path, content)) == content


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_the_encoding_and_the_line_ends_make_no_difference(path, encoding, newline):
    path.write_text(path.read_text("utf-8"), encoding, newline=newline)
    assert dumps.read(path) == TENSORS


@pytest.mark.parametrize("form", ["[rank0] 12:00:01 {}", "\x1b[31m{}\x1b[0m", "epoch 1\n\n  {} \t"])
def test_a_dump_may_be_a_captured_log(path, form):
    path.write_text("\n".join(map(form.format, path.read_text("utf-8").splitlines())), "utf-8")
    assert dumps.read(path) == TENSORS


def test_stray_files_in_the_folder_are_passed_over(path):
    for name in ("._worker_cpu", ".worker_cpu.swp", "worker_cpu~", "worker_cpu.bak"):
        path.with_name(name).touch()
    assert dumps.workers(path.parent) == [path]


def test_a_cut_never_changes_a_figure(path):
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        try:
            found = dumps.read(path)
        except ValueError as error:
            assert "cut short" in str(error) or "no [PRECISION] lines" in str(error)
        else:
            assert found == TENSORS[: len(found)]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda content: b"", "it is empty"),
        (gzip.compress, "compressed; unpack it first"),
        (lambda content: content.replace(b'"lineno": 3', b'"lineno": "3"'), "line 1 is .* damaged"),
        (lambda content: content.replace(b"[0, 5]", b"[0]"), "line 1 is .* damaged"),
        (lambda content: content.replace(b"nf\n", b"") * 2, "line 2 is .* damaged"),
        (lambda content: content * 10, "larger than the limit of 2,000 bytes"),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(path, edit, cause):
    path.write_bytes(edit(path.read_bytes()))
    with pytest.raises(ValueError, match=f"worker_cpu .*{cause}"):
        dumps.read(path, max_bytes=2000)


@settings(seeded, max_examples=150)
@given(st.data())
def test_a_corrupted_dump_gives_sound_records_or_a_refusal(tmp_path, data):
    path = written(tmp_path, TENSORS)
    path.write_bytes(data.draw(corrupted(path.read_bytes())))
    try:
        found = dumps.read(path)
    except ValueError as error:
        assert str(error).startswith(str(path))
    else:
        assert encode(Numerics("engine", "", hits=tuple(found)))
