"""Each kind of warning on every producer: its faults, and the healthy programs that look alike."""

import re
from pathlib import Path

import pytest

import sot_notebook
from tests.autograd.cells import PRODUCER_PARAMS, Cell

FOLDER = Path(__file__).parent.parent / "cases" / "learning"
PRELUDE = """
x = paddle.randn([16, 4])
y, labels = x.sum(1).unsqueeze(1), paddle.arange(16) % 8
model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
def sgd(*layers):
    held = [parameter for layer in layers for parameter in layer.parameters()]
    return paddle.optimizer.SGD(0.02, parameters=held)
def fit(predict, optimizer):
    for _ in range(8):
        F.mse_loss(predict(x), y).backward()
        optimizer.step()
        optimizer.clear_grad()
"""
CASES = {
    name: (path.stem.replace("_", "-"), source)
    for path in sorted(FOLDER.glob("*.py"))
    for name, source in re.findall(r"# case: (\w+)\n(.*?)(?=# case|\Z)", path.read_text(), re.S)
}

on_each_producer = pytest.mark.parametrize("producer", PRODUCER_PARAMS)


def case(producer, name):
    return Cell(producer, PRELUDE + CASES[name][1])


@on_each_producer
@pytest.mark.parametrize("name", CASES)
def test_the_only_warning_is_on_the_marked_line_and_no_bit_changes(producer, name):
    kind, source = CASES[name]
    unobserved = case(producer, name).run().bits()
    cell = case(producer, name)
    report = cell.diagnose()
    found = [(it.kind, it.origin.lineno) for it in (*report.findings, *report.warnings)]
    assert found == ([] if name.endswith("healthy") else [(kind, cell.marks["origin"])]), report
    said = " ".join(f"{it.message} {it.hint} {it.reached}" for it in report.warnings)
    for words in re.findall(r"# says: (.*)", source):
        assert not [word for word in words.split() if word not in said], said
    assert cell.bits() == unobserved


EARLIER_MODEL = """
def train_another():
    other, rows = nn.Linear(2, 1), paddle.ones([4, 2])
    optimizer = paddle.optimizer.SGD(0.01, parameters=other.parameters())
    for _ in range(40):
        (other(rows) - 1).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
train_another()
"""


@on_each_producer
@pytest.mark.parametrize("name", CASES)
def test_a_model_that_comes_late_in_a_run_gets_the_same_warning(producer, name):
    kind, source = CASES[name]
    cell = Cell(producer, PRELUDE + EARLIER_MODEL + source)
    report = cell.diagnose()
    found = [(it.kind, it.origin.lineno) for it in (*report.findings, *report.warnings)]
    assert found == ([] if name.endswith("healthy") else [(kind, cell.marks["origin"])]), report


def test_each_kind_has_three_faults_and_two_healthy_cases():
    for kind in {kind for kind, _ in CASES.values()}:
        healthy = [name.endswith("healthy") for name in CASES if CASES[name][0] == kind]
        assert healthy.count(False) >= 3 and healthy.count(True) >= 2, kind


def test_an_ignored_kind_is_silent_and_so_are_its_symptoms():
    report = case("engine", "head_replaced_after_the_optimizer").diagnose(ignore=["not-updated"])
    assert report.warnings == ()
    assert "not-updated warnings are not shown" in report.notes[0]
    assert case("engine", "never_cleared").diagnose(ignore="mode").warnings


def test_an_unknown_kind_is_refused_with_the_known_ones():
    with pytest.raises(ValueError, match=r"'modes' is not a kind of warning.*loss-input"):
        sot_notebook.backward_debug(ignore=["modes"])


def test_a_divergence_leads_the_text_of_the_nan_that_ends_it():
    source = PRELUDE + CASES["rate_too_high"][1].replace("range(10)", "range(80)")
    report = Cell("engine", source).diagnose()
    assert [it.kind for it in report.findings] == ["nonfinite"]
    assert repr(report).startswith("diverging: The loss grew")
    assert re.search(r"\n  \d+ <  +\S+ +\S+ +2\.5 +layer\n", repr(report))


def test_the_headline_claims_training_faults_only_after_enough_steps():
    trained = Cell("engine", PRELUDE + "fit(model, sgd(model))").diagnose()
    assert "no error, NaN or training fault in 8 steps.  loss" in repr(trained)
    brief = Cell("engine", PRELUDE.replace("range(8)", "range(2)") + "fit(model, sgd(model))")
    assert "training fault" not in repr(brief.diagnose())


def test_a_warning_survives_a_file_and_its_figures_can_be_left_out(tmp_path):
    report = case("engine", "rate_too_high").diagnose()
    report.save(tmp_path / "run.json")
    assert sot_notebook.load(tmp_path / "run.json") == report
    report.save(tmp_path / "shared.json", values=False)
    (warning,) = sot_notebook.load(tmp_path / "shared.json").warnings
    assert warning.kind == "diverging" and not re.search(r"\d", warning.message)


@on_each_producer
def test_every_parameter_that_an_optimizer_holds_is_listed(producer):
    report = case(producer, "backbone_frozen_after_the_optimizer_healthy").diagnose()
    has_gradient = {it.name: it.gradient is not None for it in report.passes[-1].parameters}
    assert has_gradient == {f"model[{n}].{p}": n == 2 for n in (0, 2) for p in ("weight", "bias")}


@on_each_producer
def test_the_timeline_has_the_rate_and_each_layers_gradient_and_update(producer):
    cell = Cell(producer, PRELUDE + "fit(model, sgd(model))")
    timeline = cell.diagnose().timeline
    assert timeline.steps == timeline.layer_steps == timeline.update_steps == tuple(range(1, 9))
    assert timeline.learning_rate == (0.02,) * 8
    first, last = timeline.layers
    assert (first.name, last.name) == ("model[0]", "model[2]")
    total = (first.gradient_norm[-1] ** 2 + last.gradient_norm[-1] ** 2) ** 0.5
    assert total == pytest.approx(timeline.gradient_norm[-1], rel=1e-3)
    size = sum(float((it.detach() ** 2).sum()) for it in cell.names["model"][2].parameters()) ** 0.5
    assert last.update_size[-1] == pytest.approx(0.02 * last.gradient_norm[-1] / size, rel=0.1)


@on_each_producer
def test_a_second_loop_over_the_same_model_is_checked_like_the_first(producer):
    source = """
optimizer = sgd(model)
for _ in range(5):
    fit(model, optimizer)
for _ in range(8):
    F.mse_loss(model(x), y).backward()  # <- origin
    optimizer.step()
"""
    cell = Cell(producer, PRELUDE + source)
    found = [(it.kind, it.origin.lineno) for it in cell.diagnose().warnings]
    assert found == [("not-cleared", cell.marks["origin"])]


def test_each_model_that_diverges_gets_a_warning():
    source = CASES["rate_too_high"][1]
    report = Cell("engine", PRELUDE + source + PRELUDE + source).diagnose()
    assert [it.kind for it in report.warnings] == ["diverging"] * 2


@on_each_producer
def test_a_pass_that_was_never_applied_does_not_get_the_next_optimizers_rate(producer):
    source = """
fit(model, sgd(model))
F.mse_loss(model(x), y).backward()
slower = paddle.optimizer.SGD(0.001, parameters=model.parameters())
fit(model, slower)
"""
    rates = Cell(producer, PRELUDE + source).diagnose().timeline.learning_rate
    assert list(rates[7:10]) == [0.02, None, 0.001]
