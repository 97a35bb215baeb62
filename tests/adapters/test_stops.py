"""Breaks and fallbacks: one entry for each cause, at its own line."""

import sys

import pytest

from sot_notebook.trace.strict import StrictError
from tests.adapters.frameworks import faults


def gated_net(fw):
    class Gate(fw.Layer):
        def forward(self, h):
            if h.abs().sum() >= 0:
                h = h + 1
            return h * 2

    class Block(fw.Layer):
        def __init__(self, gate):
            super().__init__()
            self.fc, self.gate = fw.Linear(3, 3), gate

        def forward(self, x):
            return self.gate(self.fc(x)) + 1

    class Net(fw.Layer):
        def __init__(self):
            super().__init__()
            self.blocks = fw.LayerList([Block(fw.Linear(3, 3)), Block(Gate())])

        def forward(self, x):
            for block in self.blocks:
                x = block(x)
            return x

    return fw.jit(Net())


def kinds(stops):
    return [stop.kind for stop in stops]


def test_a_deep_break_is_one_entry_with_its_layer_path(fw):
    x = fw.ones([2, 3])
    trace = fw.record(gated_net(fw), [x], [x], [x])
    [stop] = trace.breaks
    assert (stop.kind, stop.layer, stop.count) == ("tensor-branch", "Net.blocks[1].gate", 3)
    assert stop.location.line == "if h.abs().sum() >= 0:"
    [step] = [step for step in trace.steps if step.number == stop.step]
    assert step.location == stop.location
    assert "break" in kinds(step.events)
    [fallback] = trace.fallbacks
    assert (fallback.kind, fallback.layer) == ("break-in-loop", "Net")
    assert fallback.location.line in ("for block in self.blocks:", "x = block(x)")


def test_a_later_run_knows_the_stops_of_the_entries_that_it_hits(fw):
    net, x = gated_net(fw), fw.ones([2, 3])
    first, second = fw.record(net, [x]), fw.record(net, [x])
    [before], [stop] = first.breaks, second.breaks
    assert (stop.location, stop.layer, stop.count) == (before.location, before.layer, 1)
    [step] = [step for step in second.steps if step.number == stop.step]
    assert (step.location, step.earlier) == (stop.location, True)
    assert kinds(second.fallbacks) == ["break-in-loop"]
    assert [graph.ops for graph in second.graphs] == [graph.ops for graph in first.graphs]


def test_breaks_in_a_row_each_keep_their_line(fw):
    def run(x):
        y = x * x.sum().item()
        y = y + float(y.mean())
        y.tolist()
        y.max().item()
        return y + 1

    trace = fw.record(fw.jit(run), [fw.ones([2])])
    first = run.__code__.co_firstlineno
    assert [(stop.kind, stop.location.lineno - first) for stop in trace.breaks] == [
        ("tensor-value", line) for line in (1, 2, 3, 4)
    ]
    assert {stop.location.function for stop in trace.breaks} == {"run"}


def test_a_training_step_has_only_expected_breaks(fw):
    layer = fw.Linear(3, 3)
    optimizer = fw.sgd(layer)

    def train(x, layer, optimizer):
        loss = layer(x).sum()
        loss.backward()
        optimizer.step()
        print("stepped")
        return loss

    # The first step imports modules, and Paddle fails on translating pytest's import hook.
    train(fw.ones([2, 3]), layer, optimizer)
    with fw.recording(strict=True) as finish:
        fw.jit(train)(fw.ones([2, 3]), layer, optimizer)
    trace = finish()
    assert not trace.fallbacks
    assert {(stop.kind, stop.location.line, stop.expected) for stop in trace.breaks} == {
        ("backward", "loss.backward()", True),
        ("optimizer", "optimizer.step()", True),
        ("print", 'print("stepped")', True),
    }


def test_a_try_block_is_named_as_the_cause(fw):
    def run(x):
        x = x + 1
        try:
            if x.sum() > 0:
                x = x * 2
        except ValueError:
            pass
        return x

    [fallback] = fw.record(fw.jit(run), [fw.ones([2])]).fallbacks
    if fw.name == "paddle" and sys.version_info >= (3, 11):
        assert (fallback.kind, fallback.location.line) == ("try-or-with", "try:")
    else:
        assert (fallback.kind, fallback.location.line) == ("break-in-try", "if x.sum() > 0:")


def test_a_with_block_in_a_callee_is_named_as_the_cause(fw):
    class Timer:
        def __enter__(self):
            pass

        def __exit__(self, *exc_info):
            pass

    def timed(x):
        with Timer():
            return x * x.sum().item()

    run = fw.jit(lambda x, timed: timed(x + 1) + 1)
    [fallback] = fw.record(run, [fw.ones([2]), timed]).fallbacks
    assert fallback.location.function == "timed"
    assert "with block" in fallback.reason


def test_a_full_cache_names_what_keeps_changing(fw):
    def run(x, label):
        return x + len(label)

    trace = fw.record(fw.jit(run), *([fw.ones([2]), "a" * n] for n in range(22)))
    [fallback] = trace.fallbacks
    assert fallback.kind == "cache-full"
    assert "keeps changing is label" in fallback.hint


def test_an_escaping_exception_is_the_users_own(fw):
    def run(x):
        x = x + 1
        raise KeyError("boom")

    with pytest.raises(KeyError, match="boom"), fw.recording() as finish:
        fw.jit(run)(fw.ones([2]))
    trace = finish()
    assert [stop.location.line for stop in trace.fallbacks] == ['raise KeyError("boom")']
    assert not trace.breaks
    events = [event for step in trace.steps for event in step.events if event.kind == "raise"]
    assert [event.text for event in events] == ["KeyError('boom')"]


def test_an_op_under_a_handler_is_warned_of_and_does_bypass_it(fw):
    gather = fw.module.take if fw.name == "torch" else fw.module.gather

    def pick(x, index):
        try:
            return gather(x, index) * 2
        except Exception:
            return x

    run, x = fw.jit(lambda x, index: pick(x + 1, index)), fw.ones([2, 3])
    [note] = fw.record(run, [x, fw.tensor([0])]).notes
    line = pick.__code__.co_firstlineno
    assert f"line {line + 2} was compiled under the except clause on line {line + 3}" in note
    assert pick(x, fw.tensor([7])) is x
    with pytest.raises((IndexError, ValueError)):
        run(x, fw.tensor([7]))


def test_a_finally_block_is_no_handler_to_warn_of(fw):
    def scale(x):
        try:
            return x * 2
        finally:
            pass

    trace = fw.record(fw.jit(lambda x: scale(x) + 1), [fw.ones([2])])
    assert trace.graphs
    assert not trace.notes


@pytest.mark.parametrize("warm", [False, True])
def test_strict_raises_at_a_break(fw, warm):
    net, x = gated_net(fw), fw.ones([2, 3])
    if warm:
        fw.record(net, [x])
    with pytest.raises(StrictError, match=r"if h\.abs"), fw.recording(strict=True) as finish:
        net(x)
        assert warm, "a new break stops the call"
    assert not faults(finish())
    assert fw.record(net, [x]).graphs


@pytest.mark.paddle
def test_a_graph_below_the_minimum_size_is_a_fallback(paddle_fw):
    with paddle_fw.module.jit.sot.utils.min_graph_size_guard(10):
        trace = paddle_fw.record(paddle_fw.jit(lambda x: x.abs()), *[[paddle_fw.ones([2])]] * 2)
    [fallback] = trace.fallbacks
    assert (fallback.kind, fallback.count) == ("small-graph", 2)
    assert "1 of 10 ops" in fallback.reason
    assert (trace.graphs, trace.cache_hits) == ((), 0)


@pytest.mark.paddle
def test_a_closure_is_named_as_the_cause(paddle_fw):
    gain = 2

    def run(x):
        return x * gain if x.sum() > 0 else x

    trace = paddle_fw.record(paddle_fw.jit(run), [paddle_fw.ones([2])])
    assert kinds(trace.breaks + trace.fallbacks) == ["tensor-branch", "break-in-closure"]


@pytest.mark.paddle
def test_a_model_from_paddles_own_files_is_a_fallback(paddle_fw):
    model = paddle_fw.jit(paddle_fw.module.vision.models.LeNet())
    with paddle_fw.recording() as finish:
        model(paddle_fw.ones([1, 1, 28, 28]))
    [fallback] = finish().fallbacks
    assert fallback.kind == "paddle-source"
    assert fallback.location.line.startswith("model(")


@pytest.mark.torch
def test_a_path_without_ops_turns_compiling_off(torch_fw):
    def run(x, shift):
        return x + 1 if shift else x

    x = torch_fw.ones([2])
    trace = torch_fw.record(torch_fw.jit(run), [x, True], [x, False], [x, True])
    assert kinds(trace.fallbacks) == ["no-ops"]
    assert trace.cache_hits == 0


@pytest.mark.torch
def test_only_the_compiled_function_itself_is_reported_for_having_no_ops(torch_fw):
    def helper(x):
        return x

    def run(x):
        for _ in range(2):
            print(helper(x))

    x = torch_fw.ones([2])
    assert kinds(torch_fw.record(torch_fw.jit(run), [x]).fallbacks) == ["break-in-loop"]
    assert kinds(torch_fw.record(torch_fw.jit(lambda x: x), [x]).fallbacks) == ["no-ops"]


@pytest.mark.torch
def test_a_dispatch_mode_is_named_as_the_cause(torch_fw):
    class Quiet(torch_fw.module.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return func(*args, **kwargs or {})

    run, x = torch_fw.jit(lambda x: x + 1), torch_fw.ones([2])
    with Quiet():
        trace = torch_fw.record(run, [x])
    assert kinds(trace.fallbacks) == ["dispatch-mode"]


@pytest.mark.torch
def test_a_suppressed_backend_error_is_a_fallback(torch_fw):
    def backend(graph, inputs):
        raise OSError("no compiler")

    torch = torch_fw.module
    with torch._dynamo.config.patch(suppress_errors=True):
        trace = torch_fw.record(torch.compile(lambda x: x + 1, backend=backend), [torch.ones(2)])
    [fallback] = trace.fallbacks
    assert fallback.kind == "compile-error"
    assert "no compiler" in fallback.reason
    assert not trace.graphs
