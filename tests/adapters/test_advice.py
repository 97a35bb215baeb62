"""Recompiles by cause, each at the user's line with a hint that fits."""

import contextlib

import pytest

import sot_notebook
from sot_notebook.widgets.text import render


def causes(trace):
    return [each for index, each in enumerate(trace.recompiles) if each.cause == index]


def test_a_size_that_goes_dynamic_is_one_warm_up_for_all_the_functions_it_reaches(fw):
    trace = fw.record(fw.jit(same_shapes), *([fw.ones([size, 2])] for size in (2, 3, 4)))
    [cause] = causes(trace)
    assert len(trace.recompiles) == 2
    assert (cause.recurs, cause.called_from) == (False, None)
    assert "dynamic from now on" in cause.hint
    assert all(each.seconds > 0 for each in (*trace.recompiles, *trace.graphs))


def test_a_string_that_keeps_changing_is_shown_where_it_differs(fw):
    run = fw.jit(lambda x, path: x + len(path))
    trace = fw.record(run, *([fw.ones([2]), "data/" * 30 + f"run_000{n}"] for n in range(3)))
    [cause] = causes(trace)
    assert cause.recurs
    assert "Each string" in cause.hint
    assert all(f"run_000{n}" in render(trace) for n in range(3))


@pytest.mark.torch
@pytest.mark.parametrize(
    ("function", "argument", "advice"),
    [
        (lambda x, y: y.sin(), lambda fw, n: fw.ones([n + 2]), "dynamic=False"),
        (lambda x, table: sum(table.values(), x), lambda fw, n: {f"k{n}": 1}, "set of keys"),
        (lambda x, key: x * {0: 1, 1: 2, 2: 3}[key], lambda fw, n: n, "use them outside"),
        (lambda x, items: sum(items, x), lambda fw, n: [1] * (n + 1), "Each length"),
        (lambda x, gain: x * gain, lambda fw, n: n + 2, "Pass it as a tensor"),
    ],
)
def test_the_hint_fits_the_kind_of_value(torch_fw, function, argument, advice):
    torch = torch_fw.module
    run = torch.compile(function, backend="eager", dynamic=False)
    with torch._dynamo.config.patch(recompile_limit=2):
        trace = torch_fw.record(run, *([torch.ones(2), argument(torch_fw, n)] for n in range(3)))
    for hint in (causes(trace)[0].hint, trace.fallbacks[0].hint):
        assert advice in hint
        assert ("as a tensor" in hint) == ("as a tensor" in advice)


@pytest.mark.torch
def test_a_scheduler_is_placed_at_the_users_step(torch_fw):
    torch, layer = torch_fw.module, torch_fw.Linear(2, 2)
    optimizer = torch_fw.sgd(layer)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    step = torch_fw.jit(optimizer.step)
    with torch_fw.recording() as finish:
        for _ in range(2):
            layer(torch.ones(2)).sum().backward()
            step()
            schedule.step()
    [cause] = causes(finish())
    assert cause.called_from.line == "step()"
    assert "lr=torch.tensor" in cause.hint


@pytest.mark.transformers
def test_a_hugging_face_model_gets_one_break_and_two_causes_on_one_screen(torch_fw):
    import transformers

    torch = torch_fw.module
    sizes = {"n_layer": 1, "n_embd": 8, "n_head": 2, "vocab_size": 16, "n_positions": 16}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    fast = torch_fw.jit(transformers.GPT2LMHeadModel(config).eval())
    with sot_notebook.record(on="torch") as trace:
        for length in 5, 7, 9, 1, 12:
            tokens = torch.ones(1, length, dtype=torch.long)
            fast(tokens, labels=tokens)
    [stop], [dynamic, specialised] = trace.breaks, causes(trace)
    assert {each.called_from.line for each in (stop, dynamic, specialised)} == {
        "fast(tokens, labels=tokens)"
    }
    assert "dynamic from now on" in dynamic.hint
    assert "Sizes 0 and 1" in specialised.hint
    assert all(each.seconds > 0 and each.recurs is False for each in trace.recompiles)
    assert trace.folded_exceptions
    assert not trace.exceptions
    lines = str(trace).splitlines()
    assert len(lines) <= 24
    assert sum(line.startswith("recompile") for line in lines) == 2
    assert "<string>" not in str(trace)


def same_shapes(x):
    if x.sum() > 0:
        x = x * 2
    return x + 1


def different_shapes(x):
    if x.sum() > 0:
        x = x[:1]
    return x + 1


def test_where_is_offered_only_for_arms_of_one_shape(fw):
    same, different = (
        fw.record(fw.jit(each), [fw.ones([2])]).breaks[0].hint
        for each in (same_shapes, different_shapes)
    )
    assert (same, different) == (f"{fw.name}.where would keep one graph.", "")


@contextlib.contextmanager
def timer():
    yield


@pytest.mark.paddle
def test_no_edit_is_asked_of_the_standard_library(paddle_fw):
    decorated = timer()(paddle_fw.module.tanh)
    run = paddle_fw.jit(lambda x, decorated: decorated(x + 1) * 2)
    trace = paddle_fw.record(run, [paddle_fw.ones([2]), decorated])
    assert trace.breaks
    assert not any(stop.location.library for stop in (*trace.breaks, *trace.fallbacks))


@pytest.mark.paddle
def test_a_full_graph_has_its_ops_and_each_new_program_its_cause(paddle_fw):
    fast = paddle_fw.module.jit.to_static(same_shapes, full_graph=True, backend=None)
    trace = paddle_fw.record(fast, *([paddle_fw.ones([size])] for size in (2, 3, 3)))
    assert (len(trace.graphs), trace.cache_hits) == (2, 1)
    lines = {op.name: op.location and op.location.line for op in trace.graphs[0].ops}
    assert (lines["sum"], "if" in lines) == ("if x.sum() > 0:", True)
    [recompile] = trace.recompiles
    assert [(it.subject, it.expected, it.actual) for it in recompile.failed] == [
        ("x.shape", "[2]", "[3]")
    ]
    assert "input_spec" in recompile.hint
    assert "Nothing was compiled" not in render(trace)
