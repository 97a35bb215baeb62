"""Compiled and checkpointed code."""

import pytest

import sot_notebook
from tests.adapters.frameworks import Framework
from tests.autograd.cells import Cell

# It breaks the graph, and runs a custom op, a hook, backward() and an optimizer while compiled.
STEP = """
    class Reverse(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            return -grad

    model = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))
    optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())

    @jit
    def step(x):
        hidden = Reverse.apply(model(x))
        if hidden.sum() > 100:
            hidden = hidden * 2
        loss = (hidden - hidden.detach().mean()).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    losses = [step(paddle.rand([3, 2])) for _ in range(2)]
"""


@pytest.fixture
def compiler(framework):
    with Framework(framework).compiling() as compiler:
        yield compiler


def test_it_stacks_with_recording_and_compiles_the_same(cell, compiler, framework):
    def translate(run):
        compiler.adapter.forget()
        program = cell(STEP)
        program.names["jit"] = compiler.jit
        with sot_notebook.record(on=framework) as trace:
            run(program)
        assert program.error is None
        stops = [(stop.location.lineno, stop.reason) for stop in (*trace.breaks, *trace.fallbacks)]
        counts = len(trace.graphs), len(trace.recompiles), trace.cache_hits
        with sot_notebook.record(on=framework) as later:
            program.names["step"](program.module.rand([3, 2]))
        return program.bits(), stops, counts, len(later.graphs), len(later.recompiles)

    def diagnose(program):
        report = program.diagnose()
        assert (report.findings, report.notes, report.pass_count) == ((), (), 2)

    # Paddle's optimizer imports a module at its first step, and SOT would translate the importer.
    warm_up = cell(STEP)
    warm_up.names["jit"] = lambda function: function
    warm_up.run()
    assert translate(diagnose) == translate(Cell.run)


def test_a_parameter_without_a_gradient_may_have_been_cut_in_a_region(cell, compiler):
    doubtful = cell("""
        model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
        optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())
        jit(lambda x: model[1](x * 2))(paddle.ones([1, 2])).sum().backward()
        optimizer.step()
    """)
    doubtful.names["jit"] = compiler.jit
    report = doubtful.diagnose()
    (note,) = report.notes
    assert not report.findings and "cut off the parameters that got no gradient" in note


def test_the_remedy_in_the_note_shows_the_line(cell, compiler, framework):
    faulty = cell("""
        @jit
        def root(x):
            return paddle.sqrt(x * 2) + 1  # <- origin

        root(paddle.to_tensor([0.0, 1.0], stop_gradient=False)).sum().backward()
    """)
    faulty.names["jit"], module = compiler.jit, compiler.module
    if framework == "torch":
        with module.compiler.set_stance("force_eager"):
            report = faulty.diagnose()
    else:
        module.jit.enable_to_static(False)
        try:
            report = faulty.diagnose()
        finally:
            module.jit.enable_to_static(True)
    assert (faulty.verdicts(report), report.notes) == ([("nonfinite", "origin", None)], ())


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("inside", [True, False])
def test_checkpointing_keeps_the_line(cell, framework, reentrant, inside):
    faulty = cell(f"""
        def block(x):
            hidden = layer(x)
            return paddle.sqrt(hidden * {0.0 if inside else 1.0})  # <- inside

        layer = paddle.nn.Linear(2, 2, weight_attr=paddle.nn.initializer.Constant(0.5))
        x = paddle.to_tensor([[1.0, 2.0]], stop_gradient=False)
        hidden = checkpoint(block, x * 2, use_reentrant={reentrant})
        paddle.sqrt(hidden * 0 + {1.0 if inside else 0.0}).sum().backward()  # <- after
    """)
    if framework == "torch":
        from torch.utils.checkpoint import checkpoint
    else:
        from paddle.distributed.fleet.utils import recompute as checkpoint
    faulty.names["checkpoint"] = checkpoint
    report = faulty.diagnose()
    assert faulty.verdicts(report) == [("nonfinite", "inside" if inside else "after", None)]
    assert "layer.weight.grad" in report.findings[0].reached
    assert report.pass_count == 1
