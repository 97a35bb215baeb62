"""Guard chains, failed guards and cache hits."""

import pytest


def changes(recompile):
    return {guard.subject: (guard.expected, guard.actual) for guard in recompile.failed}


def scaler(fw):
    class Scaler(fw.Layer):
        def __init__(self):
            super().__init__()
            self.layers = fw.LayerList([fw.Linear(3, 3)])
            self.steps, self.options = 1, {"mode": "sum"}

        def forward(self, x, extras, finish):
            y = self.layers[0](x) * self.steps
            if self.options["mode"] == "sum":
                y = y + len(extras)
            return finish(y)

    return Scaler()


def double(y):
    return y * 2


def halve(y):
    return y / 2


def test_every_failed_guard_has_its_actual_value_and_line(fw):
    model = scaler(fw)
    run = fw.jit(model)
    with fw.recording() as finish:
        run(fw.ones([2, 3]), [1], double)
        model.steps, model.options["mode"] = 2, "mean"
        run(fw.ones([4, 3]), [1, 2], halve)
    trace = finish()
    [recompile] = trace.recompiles
    shape = {"x.shape": ("[2, 3]", "[4, 3]")} if fw.name == "torch" else {"x.shape[0]": ("2", "4")}
    assert changes(recompile) == shape | {
        "self.steps": ("1", "2"),
        "self.options['mode']": ("'sum'", "'mean'"),
        "len(extras)": ("1", "2"),
        "finish": ("double", "halve"),
    }
    lines = {guard.subject: guard.location.line for guard in recompile.failed}
    assert lines["self.options['mode']"] == 'if self.options["mode"] == "sum":'
    [attempt] = trace.lookups[-1].attempts
    chain = trace.graphs[attempt.graph].guards
    assert all(chain[index].expression == guard.expression for index, guard in attempt.failed)


def test_a_chain_reads_like_the_source(fw):
    [graph] = fw.record(fw.jit(scaler(fw)), [fw.ones([2, 3]), [1], double]).graphs
    expressions = [guard.expression for guard in graph.guards]
    assert {"self.steps == 1", "type(extras) is list", "finish.__code__ is double"} < {*expressions}
    assert any("self.layers[0]" in expression for expression in expressions)
    assert not [it for it in expressions if "id(" in it or "__object" in it or "L[" in it]


def test_what_is_inside_a_value_of_another_type_is_not_reached(fw):
    run = fw.jit(lambda x, sizes: x * sizes[0] + len(sizes))
    trace = fw.record(run, [fw.ones([2]), [3]], [fw.ones([2]), (4,)])
    assert changes(trace.recompiles[0]) == {"type(sizes)": ("list", "tuple")}
    [attempt] = trace.lookups[-1].attempts
    assert "sizes[0] == 3" in [trace.graphs[0].guards[it].expression for it in attempt.not_reached]


def test_a_symbolic_size_that_leaves_its_range(fw):
    def run(x):
        return x * 2 if x.shape[0] > 2 else x + 1

    trace = fw.record(fw.jit(run), *([fw.ones([rows, 2])] for rows in (3, 4, 5, 2)))
    assert (len(trace.recompiles), trace.cache_hits) == (2, 1)
    by_graph = {attempt.graph: attempt.failed for attempt in trace.lookups[-1].attempts}
    [(_, failed)] = by_graph[1]
    assert (failed.subject, failed.actual) == ("x.shape[0]", "2")


def test_explaining_a_miss_runs_no_property(fw):
    def reads(recorded):
        fw.adapter.forget()
        trail = []

        class Schedule:
            step = 1

            @property
            def rate(self):
                trail.append(None)
                return self.step

        run, schedule = fw.jit(lambda x, schedule: x * schedule.rate), Schedule()
        for schedule.step in (1.0, 2.0):
            arguments = fw.ones([2]), schedule
            fw.record(run, arguments) if recorded else run(*arguments)
        return len(trail)

    assert reads(recorded=True) == reads(recorded=False)


def test_hits_are_counted_apart_from_the_call_that_compiles(fw):
    trace = fw.record(fw.jit(double), *[[fw.ones([2])]] * 4)
    assert [(it.outcome, it.count) for it in trace.lookups] == [("first", 1), ("hit", 3)]
    assert trace.cache_hits == 3
    assert not trace.notes


def test_a_cache_from_before_the_recording_still_explains_a_miss(fw):
    run = fw.jit(lambda x, label: x + len(label))
    run(fw.ones([2]), "a")
    trace = fw.record(run, [fw.ones([2]), "a"], [fw.ones([2]), "bb"])
    assert trace.cache_hits == 1
    assert changes(trace.recompiles[0]) == {"label": ("'a'", "'bb'")}
    [note] = trace.notes
    assert note.startswith("The cache was warm")
    assert "--fresh" in note


def test_forget_makes_it_translate_again(fw):
    run = fw.jit(double)
    run(fw.ones([2]))
    fw.adapter.forget()
    trace = fw.record(run, [fw.ones([2])])
    assert trace.steps
    assert (trace.cache_hits, trace.recompiles) == (0, ())


@pytest.mark.torch
def test_grad_mode_and_autocast_are_named(torch_fw):
    run, x = torch_fw.jit(double), torch_fw.ones([2])
    with torch_fw.recording() as finish:
        run(x)
        with torch_fw.no_grad(), torch_fw.module.autocast("cpu"):
            run(x)
    failed = changes(finish().recompiles[0])
    assert (failed["grad mode"], failed["autocast"]) == (("on", "off"), ("off", "on"))


@pytest.mark.torch
def test_passing_one_tensor_twice_is_named(torch_fw):
    x, y = torch_fw.ones([2]), torch_fw.ones([2])
    trace = torch_fw.record(torch_fw.jit(lambda a, b: a + b), [x, y], [x, x], [x, y], [y, y])
    [recompile] = trace.recompiles
    assert changes(recompile) == {"a is b": ("False", "True")}
    assert trace.cache_hits == 2


@pytest.mark.torch
def test_another_backend_is_named(torch_fw):
    torch = torch_fw.module
    with torch_fw.recording() as finish:
        for backend in ("eager", lambda graph, inputs: graph):
            torch.compile(double, backend=backend)(torch.ones(2))
    assert list(changes(finish().recompiles[0])) == ["the backend"]
