"""`stop=True` raises `BadStep` while the weights are still good, and training can go on."""

import math

import pytest

import sot_notebook
from tests.autograd.cells import Cell

LOOP = """
import sot_notebook
model = nn.Linear(2, 1)
optimizer = paddle.optimizer.SGD(0.01, parameters=model.parameters())
scaler, stops = paddle.amp.GradScaler(), []
for step in range(1, 13):
    x = paddle.ones([3, 2]) * float(step not in (8, 11))
    before = model.weight.tolist()
    try:
        {body}
        optimizer.clear_grad()
    except sot_notebook.BadStep as error:
        stops.append((step, error, x, model.weight.tolist() == before))
"""
BODIES = {
    "in the loss": "model(x.log()).mean().backward(); optimizer.step()  # <- origin",
    "in a derivative": "(model(x) ** 2 * x).sqrt().sum().backward(); optimizer.step()  # <- origin",
}


@pytest.mark.parametrize("detailed_passes", [2, 100])
@pytest.mark.parametrize("fault", BODIES)
def test_each_bad_step_is_stopped_and_the_loop_goes_on(producer, detailed_passes, fault):
    cell = Cell(producer, LOOP.format(body=BODIES[fault]))
    report = cell.diagnose(stop=True, detailed_passes=detailed_passes)
    assert [step for step, *_ in cell.names["stops"]] == [8, 11]
    for step, error, x, weights_are_unchanged in cell.names["stops"]:
        assert weights_are_unchanged and "line 9" in str(error)
        assert [finding.pass_number for finding in error.report.findings] == [step]
        assert [tensor is x for tensor in error.inputs] == [True]
    assert all(map(math.isfinite, cell.names["model"].weight.flatten().tolist()))
    assert cell.verdicts(report) == [("nonfinite", "origin", None)]


@pytest.mark.parametrize("detailed_passes", [2, 100])
def test_a_gradient_that_is_spoiled_after_its_pass_is_stopped_too(producer, detailed_passes):
    body = (
        "model(x).sum().backward()\n"
        "        model.bias.grad = model.bias.grad / x.max()  # <- origin\n"
        "        optimizer.step()"
    )
    cell = Cell(producer, LOOP.format(body=body))
    report = cell.diagnose(stop=True, detailed_passes=detailed_passes)
    assert [(step, unchanged) for step, _, _, unchanged in cell.names["stops"]] == [
        (8, True),
        (11, True),
    ]
    assert {origin for _, origin, _ in cell.verdicts(report)} == {"origin"}


@pytest.mark.parametrize("producer", ["engine", pytest.param("torch", marks=pytest.mark.torch)])
def test_a_step_that_a_loss_scaler_skips_is_not_stopped(producer):
    body = "scaler.scale(model(x.log()).mean()).backward(); scaler.step(optimizer); scaler.update()"
    cell = Cell(producer, LOOP.format(body=body))
    report = cell.diagnose(stop=True, detailed_passes=2)
    assert (cell.names["stops"], report.findings) == ([], ())
    assert "skipped 2 steps" in report.notes[0]


def test_an_uncaught_stop_ends_the_block_with_its_report(producer):
    cell = Cell(producer, "(nn.Linear(2, 1)(paddle.ones([2])) * 0).log().backward()  # <- origin")
    report = cell.run(sot_notebook.backward_debug(on=producer, stop=True)).report
    assert type(cell.error) is sot_notebook.BadStep
    assert report.findings == cell.error.report.findings
    assert cell.verdicts(report) == [("nonfinite", "origin", None)]


@pytest.mark.parametrize("detailed_passes", [2, 100])
@pytest.mark.parametrize("fault", BODIES)
def test_running_statistics_that_took_in_the_nan_are_named(producer, detailed_passes, fault):
    model = "model = nn.Sequential(nn.BatchNorm1D(2), nn.Linear(2, 1))"
    source = LOOP.replace("model = nn.Linear(2, 1)", model).replace(
        "model.weight", "model[1].weight"
    )
    cell = Cell(producer, source.format(body=BODIES[fault]))
    cell.diagnose(stop=True, detailed_passes=detailed_passes)
    error = cell.names["stops"][0][1]
    assert ("the batch norm Sequential[0] took in" in str(error)) == (fault == "in the loss")
