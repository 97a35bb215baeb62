"""Steps, exception stacks and graphs."""

import sys

import pytest

import sot_notebook


def shifted(x, gain):
    return x * gain + 1


def outer(x):
    y = shifted(x, 3)
    return y.abs()


def chained(x):
    try:
        try:
            raise KeyError("low")
        except KeyError as low:
            raise ValueError("high") from low
    except ValueError:
        x = x + 1
    return x


def test_steps_follow_an_inlined_call(fw):
    trace = fw.record(fw.jit(outer), [fw.ones([2, 3])])
    assert [step.number for step in trace.steps] == list(range(len(trace.steps)))
    [multiply] = [step for step in trace.steps if ("op", "mul") in map(pair, step.events)]
    assert multiply.location.line == "return x * gain + 1"
    assert [caller.line for caller in multiply.callers] == ["y = shifted(x, 3)"]
    assert [value.text for value in multiply.stack] == ["Tensor(float32[2, 3])", "3"]
    assert multiply.stack[0].origin == "x"
    assert {it.name: it.value.text for it in multiply.locals}["gain"] == "3"
    for step in trace.steps:
        listed = {it.offset: it.opname for it in trace.codes[step.code].instructions}
        assert listed[step.offset] == step.opname


def pair(event):
    return event.kind, event.text


def test_a_graph_has_its_ops_with_their_lines(fw):
    [graph] = fw.record(fw.jit(outer), [fw.ones([2, 3])]).graphs
    assert [(op.name, op.result, op.location.function) for op in graph.ops] == [
        ("mul", "float32[2, 3]", "shifted"),
        ("add", "float32[2, 3]", "shifted"),
        ("abs", "float32[2, 3]", "outer"),
    ]
    assert [op.inputs for op in graph.ops] == [("x",), *(op.outputs for op in graph.ops[:2])]
    assert ".abs()" in graph.source


def test_the_frameworks_exception_stack_is_in_the_steps(fw):
    trace = fw.record(fw.jit(chained), [fw.ones([2])])
    if fw.name == "paddle" and sys.version_info >= (3, 11):
        # Paddle translates exceptions only on Python 3.10, and the trace must say so.
        assert not trace.steps
        assert [stop.kind for stop in trace.fallbacks] == ["try-or-with"]
        return
    stacks = [tuple(map(repr, step.exceptions)) for step in trace.steps]
    assert list(dict.fromkeys(stacks)) == [
        (),
        ("KeyError('low')",),
        ("KeyError('low')", "ValueError('high')"),
        ("ValueError('high')",),
    ]
    assert stacks[-1] == ()
    [add] = [step for step in trace.steps if ("op", "add") in map(pair, step.events)]
    [handled] = add.exceptions
    # Paddle makes a new variable for an exception as it catches it, and leaves the cause behind.
    cause = "KeyError('low')" if fw.name == "torch" else None
    assert (handled.state, handled.cause) == ("handled", cause)
    first, second = [step for step in trace.steps if step.opname == "RAISE_VARARGS"]
    assert [pair(*step.events) for step in (first, second)] == [
        ("raise", "KeyError('low')"),
        ("raise", "ValueError('high')"),
    ]
    line = chained.__code__.co_firstlineno
    assert [handler.lineno - line for handler in first.handlers] == [6, 4]


@pytest.mark.torch
def test_a_users_exception_class_keeps_its_name_and_arguments(torch_fw):
    class LateError(Exception):
        pass

    def run(x):
        try:
            raise LateError("step", 3)
        except LateError:
            return x + 1

    trace = torch_fw.record(torch_fw.jit(run), [torch_fw.ones([2])])
    seen = {entry.text for step in trace.steps for entry in step.exceptions}
    assert seen == {"LateError('step', 3)"}


@pytest.mark.torch
def test_describing_values_runs_no_repr_and_adds_no_guard(torch_fw):
    class Loud:
        def __repr__(self):
            raise AssertionError("repr was called")

    def run(x, unused, loud):
        if x is None:  # From 2.14, Dynamo drops the arguments that no branch reads.
            return unused, loud
        return x + 1

    x = torch_fw.ones([2])
    trace = torch_fw.record(torch_fw.jit(run), [x, 1, Loud()], [x, 2, Loud()], [x, "a", None])
    assert [it.value.text for it in trace.steps[0].locals][1:] == ["1", "<Loud>"]
    assert (trace.recompiles, trace.cache_hits) == ((), 2)


def test_a_run_that_compiles_nothing_says_what_to_do(fw):
    [note] = fw.record(outer, [fw.ones([2])]).notes
    assert note.startswith("Nothing was compiled. Call a function")


def test_a_run_that_fails_before_compiling_has_only_its_error(fw):
    with pytest.raises(KeyError), sot_notebook.record(on=fw.name) as trace:
        raise KeyError("early")
    assert (trace.error, trace.notes) == ("KeyError('early')", ())


class Config:
    def __getattr__(self, name):
        raise AttributeError(name)


@pytest.mark.torch
def test_what_hasattr_catches_is_folded_and_leaves_the_stack(torch_fw):
    run = torch_fw.jit(lambda x, config: x + hasattr(config, "scale"))
    trace = torch_fw.record(run, [torch_fw.ones([2]), Config()])
    [folded] = trace.folded_exceptions
    assert (folded.text, "hasattr" in folded.caught.line) == ("AttributeError('scale')", True)
    assert not trace.exceptions
    assert not any(step.exceptions for step in trace.steps)


@pytest.mark.torch
def test_an_exception_is_followed_through_clean_up_code_and_counted_in_hits(torch_fw):
    def run(x):
        try:
            try:
                raise KeyError("a")
            finally:
                raise IndexError("b")
                x = x + 5
        except IndexError:
            return x + 1

    fast, x = torch_fw.jit(run), torch_fw.ones([2])
    for trace in (torch_fw.record(fast, [x], [x]), torch_fw.record(fast, [x], [x])):
        last = trace.exceptions[-1]
        assert (last.caught.line, last.count) == ("except IndexError:", 2)
        assert trace.steps[last.step].handlers[-1].lineno == last.caught.lineno
        shown = "".join("x" if last.text in str(step.exceptions) else "." for step in trace.steps)
        assert "." not in shown.strip(".")
        assert "x = x + 5" not in {step.location.line for step in trace.steps}
