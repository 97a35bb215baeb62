"""What the trace says of a translation, and the switches that steer it."""

import copy
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest

import sot_notebook
import sot_notebook.engine as paddle
from scripts import break_reference
from sot_notebook.engine import nn
from sot_notebook.engine.interpreter import bytecode
from sot_notebook.engine.jit import not_to_static, to_static
from sot_notebook.engine.jit.sot import limits, psdb
from sot_notebook.engine.translator.heap import Heap

X = paddle.to_tensor([1.0, 2.0])


def traced(function, *calls):
    with sot_notebook.record() as trace:
        for args in calls or [(X,)]:
            function(*args)
    return trace


def branching(x):
    return x + 1 if x.sum() > 0 else x - 1


def test_the_exception_stack_fills_and_empties():
    @to_static
    def run(x):
        try:
            try:
                raise KeyError("k")
            except KeyError as low:
                raise ValueError("v") from low
        except ValueError:
            x = x + 1
        return x

    steps = traced(run).steps
    stacks = [[f"{each} {each.state}" for each in step.exceptions] for step in steps]
    assert stacks[0] == stacks[-1] == []
    assert ["KeyError('k') in flight"] in stacks
    assert ["KeyError('k') handled"] in stacks
    assert ["KeyError('k') handled", "ValueError('v') in flight"] in stacks
    (addition,) = [step for step in steps if any(event.kind == "op" for event in step.events)]
    assert [(each.text, each.cause) for each in addition.exceptions] == [
        ("ValueError('v')", "KeyError('k')")
    ]
    raising = next(step for step in steps if step.opname == "RAISE_VARARGS")
    assert raising.handlers[-1].lineno == raising.location.lineno + 1
    assert raising.handlers[-1].kind == ("block" if sys.version_info < (3, 11) else "table")


def test_a_miss_gives_every_failed_guard_with_its_value():
    @to_static
    def run(x, mode, options):
        return x * options["gain"] if mode == "scale" else x

    changed = paddle.ones([3], "float64"), "shift", {"gain": 3}
    trace = traced(run, (X, "scale", {"gain": 2}), changed)
    (recompile,) = trace.recompiles
    assert {(each.subject, each.expected, each.actual) for each in recompile.failed} == {
        ("mode", "'scale'", "'shift'"),
        ("x.dtype", "paddle.float32", "paddle.float64"),
        ("x.shape", "[2]", "[3]"),
        ("options['gain']", "2", "3"),
    }


def test_guards_and_steps_run_none_of_the_users_code():
    class Hostile:
        def __getattribute__(self, name):
            raise AssertionError(name)

        __eq__ = __hash__ = __repr__ = __len__ = __bool__ = __getitem__ = __getattribute__

    @to_static
    def run(x, options, use):
        return x * options["gain"] * len(options) if use else x + 1

    trace = traced(run, (X, {"gain": 2}, True), (X, Hostile(), False))
    (attempt,) = [attempt for lookup in trace.lookups for attempt in lookup.attempts]
    assert "Hostile" in [guard.actual for _, guard in attempt.failed]
    assert attempt.not_reached


def test_numbers_and_dimensions_go_dynamic_once_they_change():
    @to_static
    def run(x, rate):
        return x.reshape([x.shape[0], 1]) * rate

    trace = traced(run, *((paddle.ones([size]), size / 10) for size in range(1, 20)))
    assert (len(trace.recompiles), trace.cache_hits, trace.fallbacks) == (1, 17, ())


def test_a_full_cache_names_the_guard_and_still_hits(monkeypatch):
    monkeypatch.setattr(limits, "cache_entries", 2)
    run = to_static(lambda x, step: step(x))
    steps = paddle.exp, paddle.tanh, paddle.abs, paddle.exp
    with sot_notebook.record() as trace:
        assert [run(X, step).tolist() for step in steps] == [step(X).tolist() for step in steps]
    (fallback,) = trace.fallbacks
    assert "step keeps changing" in fallback.reason
    assert trace.cache_hits == 1


def test_a_break_gives_its_line_and_layer_path():
    class Gate(nn.Layer):
        def __init__(self, checks):
            super().__init__()
            self.checks = checks

        def forward(self, h):
            if self.checks and h.sum() > 0:
                h = h * 2
            return h + 1

    class Block(nn.Layer):
        def __init__(self, checks):
            super().__init__()
            self.gate = Gate(checks)

        def forward(self, h):
            return self.gate(h)

    class Net(nn.Layer):
        def __init__(self):
            super().__init__()
            self.blocks = nn.LayerList([Block(False), Block(True)])

        def forward(self, h):
            for block in self.blocks:
                h = block(h)
            return h

    (stop,) = traced(to_static(Net()), (X,), (X,)).breaks
    assert stop.location.line == "if self.checks and h.sum() > 0:"
    assert (stop.kind, stop.layer, stop.count) == ("tensor-branch", "Net.blocks[1].gate", 2)


def test_both_arms_of_a_branch_on_data_are_no_recompile():
    assert not traced(to_static(branching), (X,), (-X,), (X,)).recompiles


def test_an_op_that_fails_on_replay_is_undone_and_reported_once():
    @to_static
    def run(x, index, total):
        total.add_(paddle.rand([1]))
        with paddle.no_grad():
            return x[index]

    def outcomes(function):
        paddle.seed(1)
        total = paddle.zeros([1])
        function(X, paddle.to_tensor(0), total)
        with pytest.raises(IndexError) as caught:
            function(X, paddle.to_tensor(5), total)
        lines = [each.line for each in traceback.extract_tb(caught.tb) if each.filename == __file__]
        return total.tolist(), paddle.rand([1]).tolist(), paddle.is_grad_enabled(), lines

    with sot_notebook.record() as trace:
        assert outcomes(run) == outcomes(run.__wrapped__)
    assert [(stop.kind, stop.count) for stop in trace.breaks] == [("op-raised", 1)]
    assert not trace.recompiles


@pytest.mark.skipif(sys.version_info < (3, 11), reason="3.10 re-raises with its saved traceback")
def test_a_traceback_holds_the_users_frames_only():
    def fail(x):
        return {}[x.ndim]

    run = to_static(lambda x: fail(x + 1))
    for _ in range(2):
        with pytest.raises(KeyError) as caught:
            run(X)
        frames = traceback.extract_tb(caught.tb)
        assert [each.name for each in frames[1:]] == ["<lambda>", "fail"]
        assert frames[-1].line[frames[-1].colno - 8 : frames[-1].end_colno - 8] == "{}[x.ndim]"


def test_gradients_and_forward_stacks_are_those_of_eager_code():
    def inner(x):
        return paddle.tanh(x * x)

    def outer(x):
        return inner(x + 1).sum()

    def observe(function):
        x = paddle.to_tensor([0.5, -2.0], stop_gradient=False)
        with sot_notebook.backward_debug() as report:
            function(x).backward()
        nodes = [node for node in report.passes[0].nodes if node.name == "TanhGradNode"]
        return x.grad.tolist(), [(each.line, each.columns) for each in nodes[0].stack[-3:]]

    fast = to_static(outer)
    assert observe(fast) == observe(fast) == observe(outer)


def test_code_from_another_cell_has_its_own_cache():
    def define(filename):
        scope = {}
        exec(compile("def run(x):\n    return x + 1", filename, "exec"), scope)
        return to_static(scope["run"])

    files = [traced(define(name)).graphs[0].ops[0].location.filename for name in ("one", "two")]
    assert files == ["one", "two"]


def test_a_copied_layer_translates_itself():
    layer = to_static(nn.Linear(2, 1))
    twin = copy.deepcopy(layer)
    twin.bias.set_value(paddle.ones([1]))
    assert (twin(X) - layer(X)).tolist() == pytest.approx([1.0])


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        ("def run(x): return sys._getframe().f_lineno", "needs-frame"),
        ("def run(x): yield x", "generator"),
        ("async def run(x): return x", "unsupported-syntax"),
    ],
)
@pytest.mark.filterwarnings("ignore:coroutine")
def test_what_runs_natively_says_so(source, kind):
    scope = {"sys": sys}
    exec(source, scope)
    assert [stop.kind for stop in traced(to_static(scope["run"])).fallbacks] == [kind]


def test_an_unknown_python_runs_natively_and_says_so(monkeypatch):
    monkeypatch.setattr(bytecode, "SUPPORTED", False)
    with sot_notebook.record() as trace:
        assert to_static(lambda x: x * 3)(X).tolist() == [3.0, 6.0]
    assert [stop.kind for stop in trace.fallbacks] == ["unknown-python"]


def test_a_recorder_fault_loses_only_the_recording(monkeypatch):
    @to_static
    def run(x, trail):
        trail.append(1)
        return [x * 3]

    monkeypatch.setattr(Heap, "new_list", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run(X, [])
    monkeypatch.delenv("SOT_NOTEBOOK_RAISE_FAULTS")
    trail = []
    with sot_notebook.record() as trace:
        assert run(X, trail)[0].tolist() == [3.0, 6.0]
    assert trail == [1]
    assert [stop.kind for stop in trace.fallbacks] == ["internal"]


def test_full_graph_refuses_a_break_even_under_a_handler():
    @to_static(full_graph=True)
    def run(x):
        try:
            with paddle.no_grad():
                return branching(x)
        except Exception:
            return x

    for _ in range(2):
        with pytest.raises(sot_notebook.StrictError, match="Branches on tensor data"):
            run(X)
    assert paddle.is_grad_enabled()


def test_not_to_static_and_psdb():
    eager = not_to_static(lambda: psdb.in_sot())

    @to_static
    def run(x):
        answers = [psdb.in_sot(), eager()]
        x = x + 1
        psdb.breakgraph()
        x = x * 2
        psdb.fallback()
        answers.append(psdb.in_sot())
        return x.tolist(), answers

    with sot_notebook.record() as trace:
        assert run(X) == run(X) == ([4.0, 6.0], [True, False, False])
    assert len(trace.graphs) == 2
    assert [stop.kind for stop in trace.breaks] == ["requested"]
    assert [stop.kind for stop in trace.fallbacks] == ["not-to-static", "fallback-requested"]


def test_psdb_checks_cover_only_their_function_and_their_kind():
    def falling(x):
        psdb.fallback()
        return x

    whole = psdb.check_no_breakgraph(lambda x: x * 2)
    assert to_static(lambda x: branching(whole(x)))(X).tolist() == [3.0, 5.0]
    assert to_static(psdb.check_no_fallback(branching))(X).tolist() == [2.0, 3.0]
    for checked in (psdb.check_no_breakgraph(branching), psdb.check_no_fallback(falling)):
        with pytest.raises(sot_notebook.StrictError):
            to_static(checked)(X)


def test_to_static_names_a_bad_target():
    with pytest.raises(TypeError, match="not int"):
        to_static(3)


def test_the_reference_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "reference" / "breaks.md"
    assert page.read_text() == break_reference.page(), "run python -m scripts.break_reference"


def test_steps_show_locals_that_were_changed_in_place():
    def run(x):
        items = []
        items.append(1)
        x.unsqueeze_(0)
        return items

    with sot_notebook.record() as trace:
        paddle.jit.to_static(run)(paddle.ones([2]))
    shown = [(local.name, local.value.text) for step in trace.steps for local in step.locals]
    assert list(dict.fromkeys(shown)) == [
        ("x", "Tensor(float32[2])"),
        ("items", "[]"),
        ("items", "[1]"),
        ("x", "Tensor(float32[1, 2])"),
    ]


def test_recompiles_use_the_names_that_the_user_wrote():
    @paddle.jit.to_static
    def run(blocks, batches):
        for x, _ in batches:
            blocks[0](x) * blocks[0].gain

    blocks = paddle.nn.LayerList([paddle.nn.ReLU()])
    with sot_notebook.record() as trace:
        for size in (1, 2):
            blocks[0].gain = size
            run(blocks, (batch for batch in [(paddle.ones([size]), None)]))
    subjects = {guard.subject for each in trace.recompiles for guard in each.failed}
    assert subjects == {"x.shape", "blocks[0].gain"}


def test_a_loop_over_many_parameters_and_a_root_of_a_computed_size_stay_whole():
    @paddle.jit.to_static
    def run(net, x):
        scaled = x / np.sqrt((x * 2).shape[-1])
        return scaled + sum(p.sum() for _, p in net.named_parameters())

    net = paddle.nn.LayerList([paddle.nn.Linear(1, 1) for _ in range(40)])
    with sot_notebook.record(max_steps=0) as trace:
        for rows in (1, 2, 3):
            run(net, paddle.ones([rows, 4]))
    assert (len(trace.graphs), trace.cache_hits, trace.breaks) == (2, 1, ())


def test_a_recompile_is_not_blamed_on_a_size_that_has_gone_dynamic():
    @paddle.jit.to_static
    def run(x, doubled):
        y = x + 1
        return y.reshape([y.shape[0], -1]) * (2 if doubled else 1)

    with sot_notebook.record() as trace:
        for rows, doubled in (1, False), (2, False), (3, True):
            run(paddle.ones([rows, 2]), doubled)
    assert [guard.subject for guard in trace.recompiles[-1].failed] == ["doubled"]


def test_a_handler_starts_at_its_clause_wherever_the_compiler_put_it():
    @to_static
    def run(x):
        try:
            x = x * {}["k"]
        except KeyError:
            x = x + 1
        return x - 1

    lines = {step.location.line for step in traced(run).steps if step.exceptions}
    assert lines - {'x = x * {}["k"]'} == {"except KeyError:", "x = x + 1"}


def test_a_full_cache_is_reported_in_the_body_and_not_at_the_decorator():
    @to_static
    def run(tensors):
        return paddle.stack(tensors) + offset

    offset = 1
    (fallback,) = traced(run, *[([X] * count,) for count in range(1, 11)]).fallbacks
    assert fallback.location.line == "return paddle.stack(tensors) + offset"


def test_a_cache_hit_leads_to_the_recording_that_made_it():
    run = to_static(lambda x: branching(x * 2))
    first, again = traced(run), traced(run, (X,), (X,))
    assert [step.opname for step in again.steps] == [step.opname for step in first.steps]
    assert all(step.earlier for step in again.steps)
    assert not any(step.earlier for step in first.steps)
    (stop,) = again.breaks
    step = again.steps[stop.step]
    assert (step.location, [event.kind for event in step.events]) == (stop.location, ["break"])
    assert again.codes[step.code].name == "branching"
    assert [graph.step for graph in again.graphs] == [graph.step for graph in first.graphs]


def test_a_step_says_how_many_turns_ran_from_the_cache_before_it():
    @to_static
    def run(x):
        for _ in range(300):
            x = x + 1
        return x

    steps = traced(run).steps
    stepped = sum(event.kind == "op" for step in steps for event in step.events)
    (after,) = [step for step in steps if step.cached_turns]
    assert after.cached_turns == after.cached_graphs == 300 - stepped


@pytest.mark.parametrize("wrap", [str, str.encode])
def test_a_long_string_is_shown_where_it_changed(wrap):
    run = to_static(lambda x, path: x + len(path.upper()))
    paths = (wrap("data/" * 30 + name + "/model" * 20) for name in ("run_0001", "run_0002"))
    (failed,) = traced(run, *((X, path) for path in paths)).recompiles[0].failed
    assert "run_0001" in failed.expected
    assert "run_0002" in failed.actual


def test_a_recompile_names_the_patched_method(monkeypatch):
    run = to_static(lambda x: x * 2)
    with sot_notebook.record() as trace:
        run(X)
        monkeypatch.setattr(paddle.Tensor, "__mul__", lambda x, factor: x + x)
        run(X)
    assert "Tensor.__mul__" in trace.recompiles[0].failed[0].actual


def test_a_forward_that_is_patched_onto_the_class_later_is_not_seen():
    class Net(nn.Layer):
        def forward(self, x):
            return x + 1

    net = to_static(Net())
    Net.forward = lambda self, x: x * 10
    assert net(X).tolist() == [2.0, 3.0]
