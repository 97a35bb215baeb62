"""What any release saved opens whole. If these fail, see docs/reference/trace-format.md."""

import json
import re

import numpy as np
import pytest

import sot_notebook
import sot_notebook.engine as paddle
from sot_notebook.engine.amp import debugging
from sot_notebook.trace import files
from sot_notebook.trace.format.decoding import decode
from sot_notebook.trace.format.encoding import VERSION
from tests.comparison.kit import quietly_compare
from tests.fixtures.programs import TRAIN
from tests.fixtures.releases import (
    FOLDER,
    RELEASES,
    described_records,
    documents_in_cells,
    expanded,
)

TRACES = sorted(path for release in RELEASES for path in release.rglob("*.json"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
since_0_2 = pytest.mark.parametrize("release", RELEASES[1:], ids=lambda path: path.name)


def assert_holds(found, stored, place="run"):
    """`found` has all that was stored. It may also have fields that came later."""
    if isinstance(stored, dict):
        for name, value in stored.items():
            assert_holds(getattr(found, name), value, f"{place}.{name}")
    elif isinstance(stored, list):
        for index, pair in enumerate(zip(found, stored, strict=True)):
            assert_holds(*pair, f"{place}[{index}]")
    else:
        assert repr(found) == repr(stored), place


@pytest.mark.parametrize("path", TRACES, ids=lambda path: path.relative_to(FOLDER).as_posix())
def test_a_saved_file_opens_whole_and_saves_again(path, tmp_path):
    stored = expanded(json.loads(path.read_bytes()))
    assert_holds(files.load(path), stored)
    sot_notebook.load(path).save(tmp_path / "again.json")
    assert_holds(files.load(tmp_path / "again.json"), stored)


@each_release
def test_a_notebooks_outputs_open_whole(release):
    documents = [document for cell in documents_in_cells(release) for document in cell]
    assert {document["kind"] for document in documents} >= {"Translation", "Diagnosis", "Numerics"}
    for document in documents:
        assert_holds(decode(document), expanded(document))


@each_release
@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("trace.json", "mode was 'train', now 'eval'"),
        ("report.json", "paddle.sqrt(encoder(x) * 0)"),
        ("comparison.json", "exp overflows float16"),
        ("script.json", "train.py line 5"),
        ("job", "rank 0 went bad first"),
    ],
)
def test_the_verdicts_are_printed(release, name, verdict):
    assert verdict in repr(sot_notebook.load(release / name))


@since_0_2
@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("warnings.json", "A prediction of shape [4, 1] meets a target of shape [4]"),
        ("samples.json", "sample 5 of the dataset"),
        ("fingerprint.json", "4 backward passes, with 33 tensors"),
        ("parting.json", "The runs part in step 1, forward: softmax"),
        ("log.json", "a log of 12 tensors"),
        ("drifting-job", "came to differ in step 4"),
    ],
)
def test_warnings_and_comparisons_are_printed(release, name, verdict):
    assert verdict in repr(sot_notebook.load(release / name))


def fingerprint_of_today(axis):
    names = {"np": np, "paddle": paddle}
    exec(TRAIN, names)
    paddle.seed(0)
    with sot_notebook.fingerprint(on="engine", steps=2) as taken:
        names["train"](axis)
    return taken


@since_0_2
def test_a_saved_fingerprint_compares_with_one_taken_today(release):
    """Opening is not enough: its projections must still mean what today's do."""
    same = quietly_compare(release / "fingerprint.json", fingerprint_of_today(axis=-1))
    assert same.verdict == "agree", same
    found = quietly_compare(release / "fingerprint.json", fingerprint_of_today(axis=0)).first
    assert (found.step, found.phase, found.op) == (1, "forward", "softmax")


@since_0_2
def test_an_md5_log_reads_as_it_did(release):
    stored = expanded(json.loads((release / "log.json").read_bytes()))
    entries = sot_notebook.load(release / "md5" / "md5.log")._run.entries
    assert_holds(entries, stored["entries"])


@each_release
def test_dumps_compare_as_they_did(release, tmp_path):
    found = debugging.compare_accuracy(release / "float32", release / "float16", tmp_path / "out")
    stored = expanded(json.loads((release / "comparison.json").read_bytes()))
    assert found.parts_at == stored["parts_at"]
    for side in ("reference", "low"):
        tensors = [getattr(pair, side) for pair in found.comparison]
        assert_holds(tensors, [pair[side] for pair in stored["comparison"]])


@each_release
def test_a_checkpoint_loads(release):
    state = paddle.load(release / "model.pdparams")
    assert (state["epoch"], state["w"].dtype, state["w"].tolist()) == (
        3,
        paddle.bfloat16,
        [1.5, -2],
    )


@each_release
def test_the_records_have_only_grown(release):
    """Also for the fields and choices that the release's files happen not to use."""
    then, now = set((release / "records.txt").read_text().splitlines()), set(described_records())
    assert then - now == set(), "a released field or choice has changed"
    records = {line.partition(".")[0] for line in then}
    added = {line for line in now - then if line.partition(".")[0] in records}
    fields = {line for line in added if " may be " not in line}
    assert {line for line in fields if " = " not in line} == set(), "a new field needs a default"
    if json.loads((release / "trace.json").read_bytes())["version"] == VERSION:
        named = {line.partition(":")[0] for line in then}
        choices = {line for line in added - fields if line.partition(" ")[0] in named}
        assert choices == set(), "a new choice needs a new format version"


@each_release
def test_the_files_use_every_record_and_name_no_real_folder(release):
    documents = [json.loads(path.read_bytes()) for path in release.rglob("*.json")]
    records = {
        line.partition(".")[0] for line in (release / "records.txt").read_text().splitlines()
    }
    assert records - {name for document in documents for name in document["tables"]} == set()
    texts = [path.read_text("latin1") for path in release.rglob("*") if path.is_file()]
    texts.append(json.dumps(documents_in_cells(release)))
    assert set(re.findall(r"""["' ](/\w+)/""", " ".join(texts))) == {"/project"}
