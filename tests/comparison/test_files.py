"""Saved fingerprints and comparisons, and Paddle's own logs."""

import json
import subprocess
import sys

import pytest

import sot_notebook
from sot_notebook.commands import main
from sot_notebook.engine.amp import debugging
from tests.comparison.kit import Kit, fingerprinted, quietly_compare

LINE = "return (x * scale).tanh()"


def train(kit, scale, steps=2):
    def middle(x):
        return (x * scale).tanh()

    kit.train(kit.net(middle), steps)


@pytest.fixture
def saved(tmp_path):
    for name, scale in (("a", 2.0), ("b", 2.0), ("c", 2.5)):
        fingerprinted(train, "engine", scale).save(tmp_path / f"{name}.json")
    return lambda name: str(tmp_path / f"{name}.json")


def test_a_saved_fingerprint_and_a_saved_comparison_load_as_they_were(saved):
    (taken := fingerprinted(train, "engine", 2.0)).save(saved("a"))
    assert sot_notebook.load(saved("a")) == taken
    comparison = quietly_compare(saved("a"), sot_notebook.load(saved("c")))
    comparison.save(saved("comparison"))
    assert sot_notebook.load(saved("comparison")) == comparison
    assert comparison.first.origin.line == LINE


def test_without_values_only_checksums_are_left_to_compare(saved):
    sot_notebook.load(saved("c")).save(saved("shared"), values=False)
    summaries = [entry.summary for entry in sot_notebook.load(saved("shared"))._run.entries]
    assert {(it.norm, it.total, it.maximum, it.projections, it.two_sided) for it in summaries} == {
        (None, None, None, "", "")
    }
    assert {it.checksum for it in summaries if not it.shape} == {""}
    assert quietly_compare(saved("c"), saved("shared")).verdict == "agree"
    assert quietly_compare(saved("a"), saved("shared")).first.origin.line == LINE


def test_the_command_exits_with_the_verdict(saved, tmp_path, capsys):
    assert main(["compare", saved("a"), saved("b"), "--exact"]) == 0
    assert capsys.readouterr().out.startswith("The runs agree bit for bit")
    assert main(["compare", saved("a"), saved("c"), "--html", str(tmp_path / "out.html")]) == 1
    assert LINE in capsys.readouterr().out
    assert "ComparisonRecord" in (tmp_path / "out.html").read_text(encoding="utf-8")


def edited(table, column, value):
    def edit(text):
        document = json.loads(text)
        stored = document["tables"][table]
        stored["rows"][0][stored["names"].index(column)] = value
        return json.dumps(document)

    return edit


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda text: text[: len(text) // 2], "it is cut short"),
        (lambda text: '{"cells": []}', "but a notebook"),
        (lambda text: text.replace('"version":', '"version":9', 1), "newer than this sot_notebook"),
        (edited("Summary", "projections", 0), "damaged"),
        (edited("Entry", "subject", 5), "entry 0 refers to item 5"),
    ],
)
def test_a_bad_file_is_refused_by_name(saved, tmp_path, capsys, edit, cause):
    (tmp_path / "bad.json").write_text(edit((tmp_path / "a.json").read_text()))
    assert main(["compare", saved("a"), saved("bad")]) == 2
    said = capsys.readouterr().err
    assert "bad.json" in said and cause in said


def test_only_fingerprints_are_compared(saved):
    with sot_notebook.backward_debug(on="engine") as report:
        pass
    report.save(saved("report"))
    with pytest.raises(ValueError, match=r"report\.json: it holds a Report"):
        sot_notebook.compare(saved("a"), saved("report"))
    with pytest.raises(TypeError, match="not a Report"):
        sot_notebook.compare(saved("a"), report)


def md5_log(folder, producer, scale, seed=0):
    folder.mkdir()
    kit, flags = Kit(producer), ("tensor_md5_checksum_output_path", "dump_api_python_stack_path")
    kit.fw.seed(seed)
    paths = str(folder / "md5.log"), str(folder / "calls")
    before = kit.fw.get_flags(["FLAGS_enable_unique_name", "FLAGS_call_stack_level"])
    kit.fw.set_flags({f"FLAGS_{flag}": path for flag, path in zip(flags, paths, strict=True)})
    try:
        train(kit, scale)
    finally:
        kit.fw.set_flags({f"FLAGS_{flag}": "" for flag in flags})
        kit.fw.set_flags(before)
    return folder / "md5.log"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("engine", "engine"),
        pytest.param("paddle", "paddle", marks=pytest.mark.paddle),
        pytest.param("paddle", "engine", marks=pytest.mark.paddle),
    ],
)
def test_two_md5_logs_part_at_the_line_in_their_stack_dumps(tmp_path, first, second):
    reference = md5_log(tmp_path / "a", first, 2.0)
    # The weights are drawn anew, and then loaded over.
    same = quietly_compare(reference, md5_log(tmp_path / "b", second, 2.0, seed=1))
    assert same.verdict == "agree", same
    comparison = quietly_compare(reference, md5_log(tmp_path / "c", second, 2.5))
    found, pair = comparison.first, comparison._run.pairs[comparison._run.parts_at]
    assert [line.function for line in pair.stack[-3:]] == ["train", "forward", "middle"]
    assert (found.phase, found.step, found.op) == ("forward", 1, "scale")
    assert (found.origin.line, found.other_origin.line) == (LINE, LINE)


def test_one_log_can_be_searched_and_names_its_parameters(tmp_path):
    log = sot_notebook.load(md5_log(tmp_path / "a", "engine", 2.0))
    assert log.step_count == 2
    assert len(log.search("w_0@Grad")) == len(log.search("b_0@Grad")) == 4
    assert not log.search("leaf")
    assert LINE in log.search("tanh1_out")[0]


def test_a_log_reads_the_same_from_windows_and_is_refused_when_cut(tmp_path):
    path = md5_log(tmp_path / "a", "engine", 2.0)
    text, whole = path.read_text(), sot_notebook.load(path)
    path.write_text(text, encoding="utf-16", newline="\r\n")
    (dump,) = path.parent.glob("calls.*")
    dump.write_text(dump.read_text(), newline="\r")
    assert sot_notebook.load(path) == whole
    path.write_text(text[:-10])
    with pytest.raises(ValueError, match=r"md5\.log line \d+ is cut short"):
        sot_notebook.load(path)
    path.write_text(text)
    with pytest.raises(ValueError, match="larger than the limit"):
        sot_notebook.load(path, max_bytes=100)
    with pytest.raises(ValueError, match="an md5 log and after is a fingerprint"):
        sot_notebook.compare(path, fingerprinted(train, "engine", 2.0))


def test_a_log_that_a_second_process_appended_to_is_refused(tmp_path):
    """Else the earlier run would be compared, and said to agree."""
    first, second = (md5_log(tmp_path / name, "engine", it) for name, it in (("a", 2), ("b", 3)))
    earlier = first.read_text()
    second.write_text(earlier + second.read_text())
    with pytest.raises(ValueError, match=f"one run: line {len(earlier.splitlines()) + 1} starts"):
        sot_notebook.compare(first, second)


def test_the_wrong_part_of_a_log_or_of_a_job_is_named_for_what_it_is(tmp_path):
    log, checked = md5_log(tmp_path / "a", "engine", 2), checker_folder(tmp_path / "b", 2)
    (tmp_path / "ranks").mkdir()
    fingerprinted(train, "engine", 2).save(tmp_path / "ranks" / "rank0.json")
    for path, cause in {
        next(log.parent.glob("calls.*")): "a stack dump; give the md5 log",
        log.parent: "Give any other result or log as a file",
        checked / "worker_cpu": "checker's folder; give the folder",
        tmp_path / "ranks": "a fingerprint for each rank",
    }.items():
        with pytest.raises(ValueError, match=cause):
            sot_notebook.load(path)


def checker_folder(folder, scale):
    config = debugging.TensorCheckerConfig(True, debugging.DebugMode.CHECK_ALL, str(folder))
    debugging.enable_tensor_checker(config)
    try:
        train(Kit("engine"), scale)
    finally:
        debugging.disable_tensor_checker()
    return folder


def test_two_checker_folders_part_where_the_extremes_do(tmp_path):
    folders = [
        checker_folder(tmp_path / name, it) for name, it in zip("abc", (2, 2, 3), strict=True)
    ]
    assert quietly_compare(*folders[:2]).verdict == "agree"
    found = quietly_compare(folders[0], folders[2]).first
    assert (found.phase, found.step, found.origin.line) == ("forward", 1, LINE)
    assert len(sot_notebook.load(folders[0]).search("tanh_grad")) == 2


def test_a_checker_folder_may_hold_other_files_and_has_no_bits_to_compare(tmp_path):
    folder = checker_folder(tmp_path / "a", 2)
    clean = sot_notebook.load(folder)
    (folder / "config.json").write_text("{}")
    assert sot_notebook.load(folder) == clean
    with pytest.raises(ValueError, match="bit for bit"):
        sot_notebook.compare(folder, folder, exact=True)


def repeated_steps(folder, value, steps):
    """A checker's folder whose steps all have the same figures."""
    line = (
        "[PRECISION] in [device=cpu, op={}, tensor=, dtype=fp32], numel=2, num_zero=0, "
        f"max={value:e}, min={value:e}, mean={value:e}\n"
    )
    folder.mkdir()
    (folder / "worker_cpu").write_text((line.format("exp") + line.format("exp_grad")) * steps)
    return folder


def test_saved_checker_folders_part_in_the_step_that_the_folders_do(tmp_path):
    """Equal records are one object after loading, so their identity cannot tell the step."""
    for name, value in (("a", 1.0), ("b", 5.0)):
        sot_notebook.load(repeated_steps(tmp_path / name, value, 3)).save(tmp_path / f"{name}.json")
    assert quietly_compare(tmp_path / "a.json", tmp_path / "b.json").first.step == 1


def test_the_longer_of_two_logs_is_said_to_be_perhaps_appended_to(tmp_path):
    folders = repeated_steps(tmp_path / "a", 1.0, 2), repeated_steps(tmp_path / "b", 1.0, 4)
    assert "may start with an earlier run" in str(quietly_compare(*folders))


CHECKED_BY_PADDLE = """
import sys, paddle
from paddle.amp import debugging
mode = debugging.DebugMode.CHECK_ALL
for folder, scale in zip(sys.argv[1:], (2.0, 3.0)):
    debugging.enable_tensor_checker(debugging.TensorCheckerConfig(True, mode, folder))
    x = paddle.to_tensor([0.5, 1.0], stop_gradient=False)
    (x.sin() * scale).exp().sum().backward()
    debugging.disable_tensor_checker()
"""


@pytest.mark.paddle
def test_paddles_own_checker_folders_are_compared(tmp_path):
    """In a process of its own, because Paddle's checker reseeds and keeps its settings."""
    folders = tmp_path / "a", tmp_path / "b"
    subprocess.run([sys.executable, "-c", CHECKED_BY_PADDLE, *folders], check=True)
    comparison = quietly_compare(*folders)
    assert (comparison.first.op, comparison.first.origin) == ("scale", None)
    assert "line not observed" in str(comparison)
