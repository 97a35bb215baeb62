"""Compiling that silently does nothing."""

import sys

import pytest


def doubled(x):
    return x * 2


def verdicts(trace):
    return [(stop.kind, stop.location.line) for stop in trace.fallbacks]


def language_model(fw):
    class Model(fw.Layer):
        def __init__(self):
            super().__init__()
            self.fc = fw.Linear(2, 2)

        def forward(self, x):
            return self.fc(x) + 1

        def generate(self, x):
            return self(self(x))

        def encode(self, x):
            return self.fc(x)

        def describe(self):
            return "a model"

    return Model()


def test_a_dropped_result_is_named(fw):
    compiler = fw.module.compile if fw.name == "torch" else fw.module.jit.to_static
    with fw.recording() as finish:
        compiler(doubled, backend="eager" if fw.name == "torch" else None)
        doubled(fw.ones([2]))
    [(kind, line)] = verdicts(finish())
    assert (kind, line[:17]) == ("result-dropped", "compiler(doubled,")


def test_compiling_in_place_drops_nothing(fw):
    model = language_model(fw)
    with fw.recording() as finish:
        if fw.name == "torch":
            model.compile(backend="eager")
        else:
            fw.module.jit.to_static(model)
        model(fw.ones([2]))
    trace = finish()
    assert trace.graphs
    assert not trace.fallbacks


@pytest.mark.torch
def test_a_result_that_is_never_called_is_the_one_reason_given(torch_fw):
    with torch_fw.recording() as finish:
        _ = torch_fw.module.compile(doubled, backend="eager")
        doubled(torch_fw.ones([2]))
    [note] = finish().notes
    assert note.endswith("was not called in this run.")


@pytest.mark.torch
def test_a_method_that_runs_the_original_model_is_named(torch_fw):
    fast, x = torch_fw.jit(language_model(torch_fw)), torch_fw.ones([2])
    with torch_fw.recording() as finish:
        fast.describe()
        fast.generate(x)
        fast.encode(x)
        _ = fast.describe
    trace = finish()
    assert sys.getprofile() is None
    assert verdicts(trace) == [
        ("original-method", "fast.generate(x)"),
        ("original-method", "fast.encode(x)"),
    ]
    assert ["model.forward" in stop.hint for stop in trace.fallbacks] == [True, False]


@pytest.mark.torch
def test_watching_a_compiled_model_compiles_nothing_of_ours(torch_fw):
    from torch._dynamo.utils import counters

    def frames_compiled():
        inner = torch_fw.jit(language_model(torch_fw))

        def run(x):
            for _ in range(2):
                print(end="")
                x = inner.generate(torch_fw.jit(doubled)(x))

        torch_fw.adapter.forget()
        counters.clear()
        torch_fw.jit(run)(torch_fw.ones([2]))
        return counters["frames"]["total"]

    plain = frames_compiled()
    with torch_fw.recording() as finish:
        assert frames_compiled() == plain
    assert "original-method" not in dict(verdicts(finish()))


def test_a_hook_added_after_compiling_is_named_only_when_it_is_left_out(fw):
    model, other, calls = language_model(fw), language_model(fw), []
    run, x = fw.jit(lambda model, x: model(x)), fw.ones([2])
    fw.record(run, [model, x])
    register = getattr(model.fc, "register_forward_post_hook", None)
    (register or model.fc.register_forward_hook)(lambda *_: calls.append(1))
    [stop] = fw.record(run, [model, x]).fallbacks
    assert (stop.kind, calls) == ("late-hook", [])
    assert "calls.append(1)" in stop.location.line
    assert not fw.record(run, [other, x]).fallbacks
    fw.adapter.forget()
    assert "late-hook" not in dict(verdicts(fw.record(run, [model, x], [model, x])))
    assert calls


def test_compiling_afresh_in_each_turn_is_named(fw):
    def wrap():
        if fw.name == "torch":
            return fw.module.compile(doubled, backend=lambda graph, inputs: graph.forward)
        return fw.module.jit.to_static(doubled, full_graph=True, backend=None)

    with fw.recording() as finish:
        for _ in range(3):
            wrap()(fw.ones([2]))
    [stop] = finish().fallbacks
    assert (stop.kind, stop.count, stop.location.function) == ("compiled-in-loop", 3, "wrap")


def test_wrapping_in_each_turn_is_only_a_note_if_the_graph_is_reused(fw):
    with fw.recording() as finish:
        for _ in range(3):
            fw.jit(doubled)(fw.ones([2]))
    trace = finish()
    assert not trace.fallbacks
    assert "anew for each call of doubled" in trace.notes[0]
