import json
from dataclasses import replace

import pytest

from sot_notebook.trace.files import load, save
from sot_notebook.trace.location import Location
from sot_notebook.trace.translation import Graph, Guard, Stop, Translation
from sot_notebook.widgets.html import to_html
from tests.views import runs
from tests.views.unpacking import unpack


@pytest.mark.parametrize("make", [runs.translation, runs.diagnosis])
def test_values_and_folders_are_left_out_on_request(make, tmp_path):
    run, path = make(), tmp_path / "run.json"
    save(run, path)
    assert runs.SECRET in path.read_text(encoding="utf-8")
    assert runs.__file__ in json.loads(path.read_bytes())["text"]
    save(run, path, values=False)
    assert runs.SECRET not in path.read_text(encoding="utf-8")
    assert runs.__file__ not in json.loads(path.read_bytes())["text"]
    save(load(path), path, values=False)
    assert load(path).notes == (*run.notes, "Values were left out when this run was saved.")


def test_lines_and_tensor_types_stay(tmp_path):
    save(runs.translation(), tmp_path / "run.json", values=False)
    run = load(tmp_path / "run.json")
    assert run.breaks[0].location.line == "if h.sum() > 0:"
    texts = {local.value.text for step in run.steps for local in step.locals}
    assert "Tensor(float32[2])" in texts


def test_gradient_figures_are_left_out(tmp_path):
    save(runs.diagnosis(), tmp_path / "run.json", values=False)
    nodes = [node for each in load(tmp_path / "run.json").passes for node in each.nodes]
    assert {node.gradient.norm for node in nodes if node.gradient} == {None}


@pytest.mark.parametrize(
    ("expression", "hidden"),
    [
        ("self.fc1.rate == 1.5e-03", "self.fc1.rate == …"),
        ("d['it\\'s'] == b\"x\"", "d[…] == …"),
        ("name == 'cut sho", "name == …"),
        ("rate == -.25", "rate == -…"),
    ],
)
def test_literals_in_guards_are_hidden(expression, hidden, tmp_path):
    graph = Graph(0, "f", Location("f.py", 1, ""), (), (Guard(expression, None),), "")
    save(Translation("engine", "", graphs=(graph,)), tmp_path / "run.json", values=False)
    assert load(tmp_path / "run.json").graphs[0].guards[0].expression == hidden


def test_a_page_can_leave_values_out_too(tmp_path):
    to_html(replace(runs.diagnosis(), title="</script><b>"), tmp_path / "run.html", values=False)
    page = (tmp_path / "run.html").read_text(encoding="utf-8")
    assert "<b>" not in page
    [parcel] = json.loads(page.split('id="parcels">')[1].split("</script>")[0])
    assert unpack(parcel).findings[0].message == "ScaleGradNode led to an exception."
    assert runs.SECRET not in page


@pytest.mark.parametrize(
    ("hint", "kept"),
    [
        (
            "The slope of acos is infinite at 1 and -1.",
            "The slope of acos is infinite at 1 and -1.",
        ),
        (
            "exp overflows float32 above 88.7: subtract",
            "exp overflows float32 above 88.7: subtract",
        ),
        ("An input reaches 3e+38: clip at 0.", "An input reaches …: clip at 0."),
    ],
)
def test_a_hint_keeps_its_constants_and_loses_what_was_measured(hint, kept, tmp_path):
    run = runs.diagnosis()
    run = replace(run, findings=(replace(run.findings[0], hint=hint),))
    save(run, tmp_path / "run.json", values=False)
    assert load(tmp_path / "run.json").findings[0].hint == kept


def test_a_hint_for_a_compiler_loses_only_keys(tmp_path):
    stop = Stop("kind", Location("f.py", 1, ""), "", "Fix table['secret'], or use CPython 3.10.")
    save(Translation("engine", "", breaks=(stop,)), tmp_path / "run.json", values=False)
    assert load(tmp_path / "run.json").breaks[0].hint == "Fix table[…], or use CPython 3.10."


@pytest.mark.parametrize("write", [save, to_html])
def test_a_path_that_names_a_new_folder_is_refused(write, tmp_path):
    with pytest.raises(IsADirectoryError, match=r"names a folder.*newdir"):
        write(Translation("engine", ""), f"{tmp_path}/newdir/")
    assert not list(tmp_path.iterdir())
