"""A fault late in a run gets the verdict of full observation, and no bit of the run changes."""

import random
import textwrap
import weakref

import pytest

import sot_notebook
from sot_notebook.diagnosis.monitor import Monitor
from tests.autograd.cells import Cell
from tests.autograd.porting import to_torch
from tests.memory import allocated_blocks

ALWAYS_FULL = {"detailed_passes": 10**6}
SOON_CHEAP = {"detailed_passes": 3}


@pytest.fixture
def cheap_passes(monkeypatch):
    """The numbers of the passes that no check was told the ops of."""
    numbers, report, repeat = [], Monitor.report_measures, Monitor.defer_pass

    def counting(monitor, stack, found, backward):
        report(monitor, stack, found, backward)
        numbers.extend([monitor.pass_count] * (backward is None))

    def repeating(monitor, figures):
        repeat(monitor, figures)
        numbers.append(monitor.pass_count)

    monkeypatch.setattr(Monitor, "report_measures", counting)
    monkeypatch.setattr(Monitor, "defer_pass", repeating)
    return numbers


def told(report):
    """All that the findings say, apart from the names of the cells."""
    return [
        (
            *(it.kind, it.phase, it.node, it.layer, it.hint, it.reached, it.samples),
            *(it.pass_number, [(line.lineno, line.columns) for line in it.stack]),
            it.message.replace(it.origin.label, ""),
        )
        for it in report.findings
    ]


def state(cell):
    layers = [it for it in cell.names.values() if hasattr(type(it), "state_dict") and callable(it)]
    held = [value for layer in layers for value in layer.state_dict().values()]
    return cell.bits(), [it.detach().numpy().tobytes() for it in held], cell.names.get("calls")


def compared(framework, source, **options):
    """Run a cell plainly, in full and cheaply. Return the last, with its report."""
    expected = state(Cell(framework, source).run())
    full = Cell(framework, source).diagnose(**ALWAYS_FULL)
    cell = Cell(framework, source)
    report = cell.diagnose(**(options or SOON_CHEAP))
    assert state(cell) == expected
    assert told(report) == told(full)
    assert (report.pass_count, report.has_gaps) == (full.pass_count, False)
    assert report.timeline.loss == pytest.approx(full.timeline.loss, nan_ok=True)
    norms = [[norm or 0 for norm in it.timeline.gradient_norm] for it in (report, full)]
    assert norms[0] == pytest.approx(norms[1], rel=1e-3, nan_ok=True)
    return cell, report


LAYERS = ["nn.Tanh()", "nn.Dropout(0.3)", "nn.LayerNorm(6)", "nn.BatchNorm1D(6)", "nn.Linear(6, 6)"]
FAULTS = [
    "h = ((h.abs() + 1) * float(step != BAD)).log()",
    "h = ((h * h + 1) * float(step != BAD)).sqrt()",
    "h = h + paddle.to_tensor([float('nan') if step == BAD else 0.0])",
    "h = (h * (2e4 if step == BAD else 0.1)).abs().exp()",
    "h = (h.abs() - 9).sqrt() if step == BAD else h",
    "h = h + paddle.ones([7 if step == BAD else 6])",
]


@pytest.mark.parametrize("seed", range(12))
def test_a_random_fault_at_a_random_step_of_a_random_model(framework, seed, cheap_passes):
    draw = random.Random(seed)
    first, second = (", ".join(draw.choices(LAYERS, k=draw.randint(1, 3))) for _ in range(2))
    bad, every = draw.randint(1, 200), draw.choice([1, 3])
    source = f"""
        first = nn.Sequential(nn.Linear(4, 6), {first})
        second = nn.Sequential({second}, nn.Linear(6, 1))
        model = nn.LayerList([first, second])
        optimizer = paddle.optimizer.SGD(0.001, parameters=model.parameters())
        for step in range(1, {bad} + 1):
            h = first(paddle.randn([8, 4]))
            {FAULTS[seed % len(FAULTS)].replace("BAD", str(bad))}  # <- origin
            F.mse_loss(second(h), paddle.rand([8, 1])).backward()
            if step % {every} == 0:
                optimizer.step()
                optimizer.clear_grad()
        """
    cell, report = compared(framework, source, detailed_passes=5)
    assert [origin for _, origin, _ in cell.verdicts(report)] == ["origin"]
    assert cheap_passes[:1] == [6] * (bad > 6) and len(cheap_passes) >= bad - 7


LOOP = """
model = nn.Sequential(nn.Linear(4, 6), nn.Dropout(0.2), nn.Linear(6, 1))
optimizer = paddle.optimizer.SGD(0.01, parameters=model.parameters())
scaler, buffer, total, calls = paddle.amp.GradScaler(), paddle.zeros([8, 4]), 0, 0
for step in range(1, 14):
    calls += 1
    x = paddle.rand([8, 4]) + 1 - 2 * (step == 11)
    optimizer.clear_grad()
{}
"""
STEP = "\nloss.backward()\noptimizer.step()"
CHEAP = {
    "a reused buffer": """
        y = x.log()  # <- origin
        buffer[:] = y
        loss = model(buffer).mean()
        loss.backward()
        optimizer.step()
        """,
    "logging": """
        loss = model(x.log()).mean()  # <- origin
        loss.backward()
        optimizer.step()
        total = total + loss.detach()
        loss.item()
        """,
    "a late branch": """
        loss = model(x).mean()
        if step >= 8:
            loss = loss + x.sqrt().mean()  # <- origin
        loss.backward()
        optimizer.step()
        """,
    "a safety check": """
        loss = model(x.log()).mean()  # <- origin
        if not paddle.isfinite(loss):
            continue
        loss.backward()
        optimizer.step()
        """,
    "a safety check that stops": """
        loss = model(x.log()).mean()  # <- origin
        if loss.item() != loss.item():
            break
        loss.backward()
        optimizer.step()
        """,
    "validation": """
        loss = model(x).mean()
        loss.backward()
        optimizer.step()
        with paddle.no_grad():
            for _ in range(30):
                F.mse_loss(model(x.log()), x[:, :1])  # <- origin
        """,
    "clipping": """
        loss = model(x.log()).mean()  # <- origin
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        """,
    "a loss scaler": """
        x = x - 2 * (step > 11)
        scaler.scale(model(x.log()).mean()).backward()  # <- origin
        scaler.step(optimizer)
        scaler.update()
        """,
}
ON_TORCH = {
    "autocast": """
        with torch.autocast('cpu', torch.bfloat16):
            loss = model(x.log()).float().mean()  # <- origin
        loss.backward()
        optimizer.step()
        """,
    "an array": """
        rows = x.numpy().copy()
        rows[rows < 0] = float('nan')
        loss = model(torch.from_numpy(rows)).mean()  # <- origin
        loss.backward()
        optimizer.step()
        """,
    "updates by hand": """
        model(x.log()).mean().backward()  # <- origin
        for p in model.parameters():
            p.data -= 0.01 * p.grad
        """,
    "a generator": """
        g = torch.Generator().manual_seed(step)
        x = x + torch.rand(8, 4, generator=g) / 9
        loss = model(x.log()).mean()  # <- origin
        loss.backward()
        optimizer.step()
        """,
    "an overwritten result": """
        h = model(x).exp()  # <- origin
        if step == 11:
            h += 1
        loss = h.mean()
        loss.backward()
        optimizer.step()
        """,
    "inference": """
        loss = model(x).mean()
        loss.backward()
        optimizer.step()
        with torch.inference_mode():
            F.mse_loss(model(x.log()), x[:, :1])  # <- origin
        """,
}


def loop(body):
    return LOOP.format(textwrap.indent(textwrap.dedent(body).strip(), "    "))


@pytest.mark.parametrize("name", CHEAP)
def test_loops_that_become_cheap(framework, name, cheap_passes):
    if (framework, name) == ("paddle", "a loss scaler"):
        pytest.skip("Paddle's scaler switches itself off on a CPU")
    cell, report = compared(framework, loop(CHEAP[name]))
    assert [origin for _, origin, _ in cell.verdicts(report)] == ["origin"]
    assert {5, 6, 7, 9, 10} <= set(cheap_passes)


@pytest.mark.torch
@pytest.mark.parametrize("name", ON_TORCH)
def test_loops_that_become_cheap_on_pytorch(name, cheap_passes):
    source = loop(ON_TORCH[name])
    cell, report = compared("torch", to_torch(source))
    assert [origin for _, origin, _ in cell.verdicts(report)] == ["origin"]
    assert {5, 6, 7, 9, 10} <= set(cheap_passes)


def test_a_weight_that_is_overwritten_is_laid_to_that_line(framework, cheap_passes):
    body = "if step == 11:\n    model[2].bias.set_value(x[0, :1].log())  # <- origin\n"
    cell = Cell(framework, loop(body + "loss = model(x).mean()" + STEP))
    assert cell.verdicts(cell.diagnose(**SOON_CHEAP)) == [("nonfinite", "origin", None)]
    assert 10 in cheap_passes


def test_a_gradient_that_is_spoiled_after_its_pass_is_laid_to_that_line(framework, cheap_passes):
    body = "model(x).mean().backward()\nweight = model[0].weight\n"
    body += "weight.grad = weight.grad / float(step != 11)  # <- origin\noptimizer.step()"
    cell = Cell(framework, loop(body))
    assert cell.verdicts(cell.diagnose(**SOON_CHEAP)) == [("nonfinite", "origin", None)]
    assert 11 in cheap_passes


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (
            "h = model(x.log())  # <- origin\nh.register_hook(lambda g: g * 2)\nloss = h.mean()",
            "a hook",
        ),
        (
            "h = model(x.log())  # <- origin\nh.sum().backward(retain_graph=True)\nloss = h.mean()",
            "begun before",
        ),
        (
            "paddle.grad(model(x).sum(), model[0].bias)\nloss = model(x.log()).sum()  # <- origin",
            "grad()",
        ),
    ],
)
def test_a_step_that_cannot_be_replayed_stays_in_full_with_its_reason(
    framework, body, reason, cheap_passes
):
    cell, report = compared(framework, loop(body + STEP), detailed_passes=8)
    assert [origin for _, origin, _ in cell.verdicts(report)] == ["origin"]
    assert not cheap_passes
    assert [note for note in report.notes if "cannot be replayed" in note and reason in note]


@pytest.mark.torch
@pytest.mark.parametrize(
    "call",
    [
        "torch.utils.checkpoint.checkpoint(model, y, use_reentrant=False)",
        "torch.utils.checkpoint.checkpoint(model, y.requires_grad_(), use_reentrant=True)",
        "torch.compile(model, backend='eager')(y)",
    ],
)
@pytest.mark.parametrize("start", [1, 7])
def test_checkpoints_and_compiled_code_stay_in_full_from_their_first_use(call, start, cheap_passes):
    body = f"y = x.log()  # <- origin\nloss = ({call} if step >= {start} else model(y)).mean()"
    source = "import torch.utils.checkpoint\n" + to_torch(loop(body + STEP))
    cell, report = compared("torch", source)
    assert [origin for _, origin, _ in cell.verdicts(report)] == ["origin"]
    assert cheap_passes == [4, 5, 6][: start - 1]


def test_no_activation_outlives_its_use_and_memory_stays_flat(framework, cheap_passes, monkeypatch):
    monkeypatch.setattr("sot_notebook.diagnosis.timeline.MOST_ENTRIES", 20)
    monkeypatch.setattr("sot_notebook.diagnosis.timeline._MOST_UPDATES", 4)
    source = """
        model = nn.Linear(4, 1)
        optimizer = paddle.optimizer.SGD(0.001, parameters=model.parameters())
        total, alive, blocks = 0, set(), []
        for step in range(1, 1501):
            optimizer.clear_grad()
            h = model(paddle.rand([8, 4])) + 1
            reference, loss = weakref.ref(h), (h + 1).mean()
            del h
            alive.add(step > 30 and reference() is not None)
            loss.backward()
            optimizer.step()
            total = total + loss.detach()
            if step in (500, 1500):
                blocks.append(allocated_blocks())
        """
    cell = Cell(framework, source)
    # The fixture keeps a number for each cheap pass.
    cell.names["allocated_blocks"] = lambda: allocated_blocks() - len(cheap_passes)
    cell.names["weakref"] = weakref
    report = cell.diagnose()
    assert len(cheap_passes) > 1470 and cell.names["alive"] == {False}
    assert cell.names["blocks"][1] - cell.names["blocks"][0] < 900  # Under one for each step.
    (last,) = report.passes
    assert last.number == 1500 and all(it.gradient.norm > 0 for it in last.parameters)


def test_an_outer_run_does_not_see_an_inner_runs_replay(framework):
    with sot_notebook.backward_debug(on=framework, **ALWAYS_FULL) as outer:
        inner = Cell(framework, loop(CHEAP["logging"])).diagnose(**SOON_CHEAP)
    assert (outer.pass_count, told(outer)) == (13, told(inner))
