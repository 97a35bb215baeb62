"""A steady loop is reported by a shorter way, and its report is still that of full observation."""

import textwrap

import pytest

import sot_notebook
from sot_notebook.diagnosis.monitor import Monitor
from tests.autograd.cells import Cell
from tests.contract.test_late import SOON_CHEAP, compared

LOOP = """
model = nn.Sequential(nn.Linear(4, 6), nn.Dropout(0.1), nn.Tanh(), nn.Linear(6, 1))
twins = nn.LayerList([nn.Sequential(Log()), nn.Sequential(Log())])
weight = model[0].weight
optimizer = paddle.optimizer.SGD(0.01, parameters=model.parameters())
for step in range(1, 231):
    x = paddle.rand([8, 4]) + 1
{}
"""
LOG = """
class Log(nn.Layer):
    def forward(self, x):
        return x.log()  # <- log
"""
STEP = "loss.backward()\noptimizer.step()\noptimizer.clear_grad()"


def loop(body, step=STEP):
    lines = f"{textwrap.dedent(body).strip()}\n{step}"
    return LOG + LOOP.format(textwrap.indent(lines, "    "))


@pytest.fixture
def repeats(monkeypatch):
    """The numbers of the passes that took the shorter way."""
    numbers, repeat = [], Monitor.defer_pass

    def counting(monitor, figures):
        repeat(monitor, figures)
        numbers.append(monitor.pass_count)

    monkeypatch.setattr(Monitor, "defer_pass", counting)
    return numbers


def set_rate(framework, rate):
    if framework == "torch":
        return f"optimizer.param_groups[0]['lr'] = {rate}"
    return f"optimizer.set_lr({rate})"


def warnings_and_course(framework, source, **options):
    report = Cell(framework, source).diagnose(**options)
    timeline = report.timeline
    warnings = [(it.kind, it.origin.lineno, it.pass_number) for it in report.warnings]
    return warnings, report.step_count, timeline.steps, timeline.learning_rate, report


@pytest.mark.parametrize("every", [1, 3])
def test_the_timeline_has_each_step_with_its_rate(framework, every, repeats):
    step = f"loss.backward()\nif step % {every} == 0:\n    optimizer.step()"
    step += f"\n    optimizer.clear_grad()\n    {set_rate(framework, '0.1 / step')}"
    source = loop("loss = model(x).square().mean()", step)
    compared(framework, source)
    *full, _ = warnings_and_course(framework, source, detailed_passes=10**6)
    *cheap, report = warnings_and_course(framework, source, **SOON_CHEAP)
    assert cheap == full and report.step_count == 230 // every
    assert {60, 150, 230} <= set(repeats)
    assert (100 * every in report.timeline.update_steps) == (every == 1)


def test_a_late_divergence_is_found_in_its_own_step(framework, repeats):
    rate = set_rate(framework, "0.01 if step < 150 else 40.0 * (step < 152)")
    source = loop(f"loss = model(x).square().mean()\n{rate}")
    (*full, whole), (*cheap, report) = (
        warnings_and_course(framework, source, detailed_passes=passes) for passes in (10**6, 3)
    )
    (warning,) = report.warnings
    assert warning.kind == "diverging" and warning.pass_number in repeats
    assert cheap == full and warning.layer == whole.warnings[0].layer


def test_steps_in_eval_mode_are_all_counted(framework, repeats):
    body = """
        if step == 120:
            model.eval()
            with paddle.no_grad():
                model(x)
        if step == 170:
            model.train()
        loss = model(x).square().mean()
        """
    (warning,) = Cell(framework, loop(body)).diagnose(**SOON_CHEAP).warnings
    assert "from step 120, for 50 steps" in warning.message
    assert {110, 180} <= set(repeats)


def test_a_number_that_changes_late_is_on_the_tape(framework, repeats):
    body = "loss = model(twins[0](x + (-9.0 if step == 230 else 0.0))).mean()"
    cell, report = compared(framework, loop(body))
    assert [origin for _, origin, _ in cell.verdicts(report)] == ["log"]
    assert 229 in repeats


def test_a_twin_that_takes_a_layers_place_is_named(framework, repeats):
    source = loop("loss = pick(model(x).exp() - 9.0 * (step == 230), step // 230).mean()")
    source = source.replace("for step", f"{PICK}\nfor step")
    _, report = compared(framework, source)
    assert "twins[1]" in report.findings[0].layer and 229 in repeats


PICK = """
class Pick(nn.Layer):
    def forward(self, x, which):
        return self.twins[which](x)
pick = Pick()
pick.twins = twins
"""


def test_the_same_ops_from_another_line_are_laid_to_that_line(framework, repeats):
    body = """
        x = x - 9.0 * (step == 230)
        if step < 230:
            h = twins[0](x)
        else:
            h = twins[0](x)  # <- other
        loss = model(h).mean()
        """
    _, report = compared(framework, loop(body))
    assert report.findings[0].stack[0].line.endswith("other") and 229 in repeats


def test_a_layer_that_is_frozen_late_leaves_the_pass(framework, repeats):
    body = "if step == 200:\n    weight.stop_gradient = True\nloss = model(x).square().mean()"
    compared(framework, loop(body))
    (*full, whole), (*cheap, report) = (
        warnings_and_course(framework, loop(body), detailed_passes=passes) for passes in (10**6, 3)
    )
    assert cheap == full and {190, 210} <= set(repeats) and not report.findings
    assert report.timeline.gradient_norm == pytest.approx(whole.timeline.gradient_norm, rel=1e-4)


def test_a_loop_is_steady_soon_after_its_detailed_passes(framework, repeats):
    Cell(framework, loop("loss = model(x).square().mean()")).diagnose()
    assert 20 < repeats[0] <= 25 and len(repeats) > 190


def test_a_hook_that_comes_late_with_gradients_off_is_observed(framework, repeats):
    body = """
        if step == 225:
            with paddle.no_grad():
                weight.register_hook(lambda g: g / float(step != 230))  # <- origin
        loss = model(x).square().mean()
        """
    cell, report = compared(framework, loop(body))
    assert [origin for _, origin, _ in cell.verdicts(report)] == ["origin"] and repeats[-1] == 224


@pytest.mark.torch
def test_zero_grad_is_as_it_was_after_a_run():
    import torch

    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], 0.1)
    optimizer.zero_grad()
    before = dict(vars(torch.optim.Optimizer.zero_grad.__wrapped__))
    with sot_notebook.backward_debug(on="torch"):
        optimizer.zero_grad()
    assert vars(torch.optim.Optimizer.zero_grad.__wrapped__) == before


@pytest.mark.torch
@pytest.mark.parametrize("clearing", ["optimizer.zero_grad()", "model.zero_grad()", "bound()"])
def test_an_optimizers_own_calls_cost_a_cheap_step_next_to_nothing(clearing, monkeypatch):
    from sot_notebook.producers.torch.backward.mode import FunctionMode

    calls, dispatch = [], FunctionMode.__torch_function__

    def counting(mode, function, *rest, **keywords):
        calls.append(function.__name__)
        return dispatch(mode, function, *rest, **keywords)

    monkeypatch.setattr(FunctionMode, "__torch_function__", counting)
    before = """
        model = nn.Sequential(nn.Linear(4, 6), nn.Linear(6, 1))
        optimizer = torch.optim.Adam(model.parameters())
        bound = optimizer.zero_grad
        bound()
        """
    source = f"""
        for step in range(30):
            model(torch.ones(8, 4)).sum().backward()
            calls.clear()
            optimizer.step()
            {clearing}
        """
    cell = Cell("torch", source)
    cell.names.update(Cell("torch", before).run().names, calls=calls)
    cell.diagnose(**SOON_CHEAP)
    assert set(calls) == {"_set_grad_enabled"}


@pytest.mark.paddle
def test_paddles_cached_modes_follow_each_block():
    import paddle

    from sot_notebook.producers.paddle.backward.modes import CachedModes, current_modes

    cached, seen = CachedModes(), []

    def look():
        assert cached.current() == current_modes()
        seen.append(cached.current())

    look()
    with paddle.amp.auto_cast(dtype="bfloat16"):
        look()
        with paddle.amp.auto_cast(custom_black_list={"matmul_v2"}, dtype="bfloat16"):
            look()
        look()
        with paddle.no_grad():
            look()
    look()
    assert [seen.index(it) for it in seen] == [0, 1, 2, 1, 4, 0]


@pytest.mark.paddle
def test_a_flag_of_paddles_that_is_set_late_ends_cheap_observation(repeats):
    import paddle

    body = "paddle.set_flags({'FLAGS_low_precision_op_list': int(step > 225)})"
    try:
        report = Cell("paddle", loop(f"{body}\nloss = model(x).mean()")).diagnose(**SOON_CHEAP)
    finally:
        paddle.set_flags({"FLAGS_low_precision_op_list": 0})
    assert repeats[-1] == 225
    assert [note for note in report.notes if "FLAGS_low_precision_op_list is set" in note]


@pytest.mark.paddle
def test_a_device_of_paddles_is_read_once_a_step(monkeypatch):
    import paddle

    reads, numpy = [], paddle.Tensor.numpy
    monkeypatch.setattr("sot_notebook.producers.paddle.backward.reader._is_on_cpu", lambda _: False)
    monkeypatch.setattr(paddle.Tensor, "numpy", lambda it: reads.append(1) or numpy(it))
    source = loop("counts.append(len(reads))\nloss = model(x).square().mean()")
    cell = Cell("paddle", source)
    cell.names.update(reads=reads, counts=[])
    norms = cell.diagnose(**SOON_CHEAP).timeline.gradient_norm
    assert cell.names["counts"][90] - cell.names["counts"][40] == 50
    monkeypatch.undo()
    on_cpu = Cell("paddle", loop("loss = model(x).square().mean()")).diagnose(**SOON_CHEAP)
    assert norms == pytest.approx(on_cpu.timeline.gradient_norm, rel=1e-4)
