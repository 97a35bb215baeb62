"""What a fingerprint keeps, what it leaves alone, and what is said when little can be compared."""

import gc
import weakref

import numpy as np
import pytest

import sot_notebook
import sot_notebook.engine as paddle
from sot_notebook.comparison import recording, summaries
from sot_notebook.comparison.distances import DecodedSummary, are_identical, relative_distance
from sot_notebook.producers.engine.reader import EngineReader
from tests.autograd.cells import PRODUCER_PARAMS, Cell
from tests.comparison.kit import Kit, fingerprinted, quietly_compare

each_producer = pytest.mark.parametrize("producer", PRODUCER_PARAMS)

TRAINING = """
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1D(8), nn.Dropout(0.5), nn.Linear(8, 2))
    optimizer = paddle.optimizer.Adam(parameters=model.parameters())
    for step in range(8):
        optimizer.clear_grad()
        loss = model(paddle.randn([6, 4])).square().mean()
        loss.backward()
        optimizer.step()
"""


def train(kit, steps=8, slope=1.0, from_step=1):
    scale = [1.0]

    def middle(x):
        return (x * scale[0]).tanh()

    model = kit.net(middle)
    optimizer = kit.optimizer("Adam", model, 0.01)
    for step in range(1, steps + 1):
        scale[0] = slope if step >= from_step else 1.0
        model(kit.data(6, 8)).square().mean().backward()
        optimizer.step()
        kit.clear(optimizer)


def summary(array, **options):
    return DecodedSummary(summaries.summarise(EngineReader(), paddle.to_tensor(array), **options))


@pytest.mark.parametrize("shape", [(), (3,), (33, 31), (5, 257), (300, 700)])
@pytest.mark.parametrize("size", [1e-30, 1.0, 1e30])
def test_projections_give_the_distance_at_any_size(shape, size):
    rng = np.random.default_rng(0)
    values = np.asarray(np.abs(rng.standard_normal(shape)) * size, "float32")
    moved = np.asarray(values * (1 + 1e-3 * rng.standard_normal(shape)), "float32")
    true = np.linalg.norm((values - moved).astype(float)) / np.linalg.norm(values.astype(float))
    assert true / 2 < relative_distance(summary(values), summary(moved)) < true * 2


def test_the_checksum_sees_one_bit_a_sign_and_an_order():
    values = np.random.default_rng(0).standard_normal((64, 256), "float32")
    nudged = values.copy()
    nudged.view("int32")[40, [7, 9]] += [1, -1]
    assert are_identical(summary(values), summary(values.copy()))
    assert not any(are_identical(summary(values), summary(it)) for it in (nudged, values[::-1]))
    assert summary(values).summary.checksum != summary(-values).summary.checksum
    assert are_identical(summary(values, two_sided=True), summary(values.T, two_sided=True))


def test_the_summary_of_a_tensor_never_changes():
    """Saved fingerprints are compared with new ones."""
    found = summary((np.arange(5000, dtype="float32") % 7).reshape(50, 100), two_sided=True)
    assert found.summary.checksum == "c7c000003f074f75"
    assert [*found.projections[:2], found.two_sided[0, 1]] == pytest.approx(
        [-18.4765, -14.6766, 0.669], rel=1e-4
    )


@pytest.mark.torch
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "bool"])
def test_a_device_computes_the_summary_that_the_host_does(dtype):
    import torch

    class OnDevice(EngineReader):
        def on_device(self, tensor):
            return torch, torch.tensor(tensor.numpy())

    values = (np.random.default_rng(0).standard_normal((70, 90)) * 3).astype(dtype)
    values[3, 4] = -np.inf if "float" in dtype else 1
    with torch.autocast("cpu", torch.bfloat16):
        there = summaries.summarise(OnDevice(), paddle.to_tensor(values), two_sided=True)
    here = summary(values, two_sided=True)
    assert are_identical(here, DecodedSummary(there))
    assert (there.nonfinite, there.total) == (
        here.summary.nonfinite,
        pytest.approx(here.summary.total, rel=1e-4),
    )


@each_producer
def test_results_and_random_numbers_are_unchanged(producer):
    plain, state = Cell(producer, TRAINING).run(), np.random.get_state()[1].tobytes()
    expected = plain.bits()
    with sot_notebook.fingerprint() as result:
        observed = Cell(producer, TRAINING).run()
    assert (plain.error, observed.error, result.notes, result.step_count) == (None, None, (), 8)
    assert observed.bits() == expected
    assert np.random.get_state()[1].tobytes() == state


@each_producer
def test_no_tensor_is_kept(producer):
    kit = Kit(producer)
    model = kit.net(kit.F.relu)
    with sot_notebook.fingerprint():
        result = model(x := kit.data(6, 8))
        result.sum().backward()
        references = [weakref.ref(it) for it in (x, result, model.first.weight)]
        del x, result, model
        gc.collect()
        assert [it() for it in references] == [None] * 3


@each_producer
def test_a_late_step_is_found_by_its_totals_and_then_kept_in_full(producer):
    def compared(**options):
        runs = (fingerprinted(train, producer, 12, slope, 9, **options) for slope in (1.0, 1.1))
        return quietly_compare(*runs).first

    late = compared()
    assert (late.step, late.phase, late.op) == (9, "forward", "")
    assert "steps=[9]" in late.explanation
    full = compared(steps=[9])
    assert (full.step, full.origin.line) == (9, "return (x * scale[0]).tanh()")


@pytest.mark.torch
def test_a_long_run_agrees_between_frameworks():
    runs = (fingerprinted(train, name, 150, steps=[1, 100]) for name in ("engine", "torch"))
    assert "2 steps in full, and 148 steps by totals" in quietly_compare(*runs).message


def test_what_a_fault_leaves_in_the_weights_is_not_taken_for_rounding():
    runs = (fingerprinted(train, "engine", 3, slope) for slope in (1.0, 1.5))
    pairs = quietly_compare(*runs)._run.pairs
    assert all(it.differs for it in pairs if it.step > 1 and it.op == "tanh")


def test_exact_finds_the_first_bit():
    def program(kit, respelled):
        x = kit.data(6, 8).tanh()
        third = x / 3 if respelled else x * (1 / 3)
        kit.linear(8, 2)(third).sum().backward()

    plain, again, other = (fingerprinted(program, "engine", it) for it in (False, False, True))
    assert quietly_compare(plain, other).verdict == "agree"
    assert "bit for bit" in quietly_compare(plain, again, exact=True).message
    first = quietly_compare(plain, other, exact=True).first
    assert first.origin.line.startswith("third =")


def test_the_rows_that_differ_are_named():
    def program(kit, factor):
        rows = kit.array(4096, 256)
        rows[3000] *= factor
        kit.tensor(rows).sum()

    first = quietly_compare(*(fingerprinted(program, "engine", it) for it in (1, 1.001))).first
    assert "within rows 3,000 to 3,007 of 4,096" in first.explanation


@pytest.mark.parametrize(
    "other",
    [lambda kit: None, lambda kit: kit.data(5, 3).exp().cumsum(0), lambda kit: kit.net(None)],
    ids=["nothing", "unrelated", "only the start"],
)
def test_runs_with_little_in_common_are_never_said_to_agree(other):
    comparison = quietly_compare(fingerprinted(train, "engine"), fingerprinted(other, "engine"))
    assert comparison.verdict == "undecided"
    assert comparison.message.startswith("Too little could be paired")
    assert "agree" not in str(comparison)


def test_rounding_that_chaos_has_blown_up_is_not_called_agreement():
    def program(kit, dtype):
        weight, state = (kit.data(*shape).astype(dtype) for shape in ((32, 32), (4, 32)))
        for _ in range(100):
            state = (state @ weight * 0.6).tanh()

    runs = (fingerprinted(program, "engine", it) for it in ("float32", "float64"))
    comparison = quietly_compare(*runs)
    assert (comparison.verdict, "builds up" in comparison.message) == ("undecided", True)


def test_a_run_that_raised_is_compared_as_far_as_it_got():
    with pytest.raises(KeyError), sot_notebook.fingerprint() as failed:
        train(Kit("engine"), steps=2)
        raise KeyError("k")
    notes = " ".join(quietly_compare(fingerprinted(train, "engine"), failed).notes)
    assert "has 8 backward passes and after has 2" in notes
    assert "after ended with KeyError('k')" in notes


def test_a_fingerprint_is_bounded_and_says_so(monkeypatch):
    whole = fingerprinted(train, "engine")
    monkeypatch.setattr(recording, "MAX_BYTES", 20_000)
    monkeypatch.setattr(recording, "_EVERY_STEP_UNTIL", 10)
    cut = fingerprinted(train, "engine", 120, steps=1000)
    assert "keeps only totals from there on" in cut.notes[0]
    assert len(cut._run.entries) < len(whole._run.entries)
    assert [it.step for it in cut._run.totals] == [*range(1, 11), *range(20, 101, 10)]
    assert quietly_compare(whole, cut).verdict == "undecided"


def test_a_fault_of_ours_leaves_the_program_alone(monkeypatch):
    whole = fingerprinted(train, "engine")
    monkeypatch.delenv("SOT_NOTEBOOK_RAISE_FAULTS")
    monkeypatch.setattr(summaries, "_row_weights", None)
    broken = fingerprinted(lambda kit: (kit.data(2000), train(kit)), "engine")
    assert "fault of its own" in broken.notes[0]
    assert quietly_compare(whole, broken).verdict == "undecided"


@pytest.mark.parametrize("steps", [-1, [0, 1], range(3)])
def test_steps_are_numbered_from_one(steps):
    with pytest.raises(ValueError, match="steps"):
        sot_notebook.fingerprint(steps=steps)


@each_producer
def test_ops_are_counted_by_dtype_and_bad_values_are_listed(producer):
    source = """
        x = paddle.to_tensor([0.0, 300.0], stop_gradient=False)
        half = (x * x).astype("float16")
        paddle.sqrt(x).sum().backward()
    """
    with sot_notebook.fingerprint() as result:
        Cell(producer, source).run()
    counts = {it.op: (it.float16, it.float32) for it in result.numerics.operators}
    assert (counts["cast"], counts["sqrt"]) == ((1, 0), (0, 1))
    cast, *gradients = result.numerics.hits
    assert (cast.op, cast.dtype, cast.infs, cast.location.lineno) == ("cast", "fp16", 1, 2)
    assert [(it.op.startswith("gradient of"), it.infs) for it in gradients] == [(True, 1)]
    assert len(result.search("SQRT line 3")) == 4


@pytest.mark.torch
def test_compiled_code_stays_compiled():
    import torch

    calls = []

    def backend(graph, inputs):
        calls.append("compile")
        return lambda *args: calls.append("run") or graph(*args)

    kit = Kit("torch")
    model = torch.compile(kit.net(kit.F.relu), backend=backend)
    kit.train(model, steps=1)
    with sot_notebook.fingerprint(steps=2) as result:
        kit.train(model, steps=4)
    assert calls == ["compile", *["run"] * 5]
    assert len(result.search("result compiled region")) == 2


@pytest.mark.parametrize("producer", PRODUCER_PARAMS[:2])
def test_to_static_agrees_with_eager(producer):
    def program(kit, is_static):
        model = kit.net(kit.F.relu)
        kit.train(kit.fw.jit.to_static(model) if is_static else model)

    comparison = quietly_compare(*(fingerprinted(program, producer, it) for it in (False, True)))
    assert comparison.verdict == "agree", comparison


@each_producer
def test_a_diagnosis_and_a_fingerprint_do_not_disturb_each_other(producer):
    """The diagnosis replays a step before it becomes cheap, and that is no step of the run."""
    kit = Kit(producer)
    with sot_notebook.fingerprint() as both, sot_notebook.backward_debug(on=producer) as report:
        train(kit, 26)
    assert (report.pass_count, report.findings, report.notes, both.notes) == (26, (), (), ())
    alone = fingerprinted(train, producer, 26)
    assert quietly_compare(alone, both, exact=True).verdict == "agree"
    assert len(both._run.entries) == len(alone._run.entries)
    assert both.step_count == 26
