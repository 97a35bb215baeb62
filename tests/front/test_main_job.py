"""The questions that a user comes with, each asked in a shell and answered end to end."""

import pytest


@pytest.fixture(autouse=True)
def engine(run):
    run("import sot_notebook\nimport sot_notebook.engine as paddle")


def test_caught_exception_enters_and_leaves_the_exception_stack(run, ns):
    outcome = run("""
        %%sot -o trace
        x = paddle.to_tensor([1.0, 2.0])
        try:
            y = x + 1
            raise KeyError("k")
        except LookupError:
            y = y * 2
        z = y - 1
    """)
    assert ns["z"].tolist() == [3.0, 5.0]
    held = {}
    for step in ns["trace"].steps:
        held.setdefault(step.location.lineno, set()).update(map(repr, step.exceptions))
    assert held[4] == held[8] == set()
    assert held[7] == {"KeyError('k')"}
    assert not ns["trace"].breaks
    assert "KeyError('k') was caught at In [2] line 6" in outcome.out


def test_escaping_error_is_reported_once(run):
    report = run("%%sot\npaddle.ones([2]) + paddle.ones([3])", fails=True).out.split("-----")[0]
    assert "ended the run." in " ".join(report.split())
    assert report.count("ValueError") == 1


def test_changed_global_is_named_with_both_values(run, ns):
    run("""
        mode = "relu"
        @paddle.jit.to_static
        def f(x):
            return x * 2 if mode == "relu" else x * 3
        x = paddle.ones([2])
    """)
    run("with sot_notebook.record() as trace:\n    f(x)\n    f(x)")
    assert (ns["trace"].cache_hits, ns["trace"].recompiles) == (1, ())
    run("mode = 'gelu'")
    outcome = run("%sot -o trace f(x)")
    [guard] = ns["trace"].recompiles[0].failed
    assert (guard.expected, guard.actual) == ("'relu'", "'gelu'")
    assert "mode was 'relu', now 'gelu'" in outcome.out


def test_post_mortem_names_the_forward_line_and_runs_nothing(run, ns):
    failed = run(
        """
        calls = []
        def hook(grad):
            calls.append(grad)
            raise ValueError("test")
        x = paddle.ones([2, 2]); x.stop_gradient = False
        y, z = paddle.ones([2, 2]), paddle.ones([2, 2])
        w = x + y
        w.register_hook(hook)
        z.matmul(w).backward()
        """,
        fails=True,
    )
    assert (type(failed.error), failed.error.args) == (ValueError, ("test",))
    outcome = run("%backward_debug -o report")
    finding = ns["report"].findings[0]
    assert (finding.kind, finding.node) == ("raises", "AddGradNode")
    assert (finding.origin.cell, finding.origin.lineno, finding.origin.line) == (2, 7, "w = x + y")
    assert "AddGradNode" in outcome.out
    assert "w = x + y" in outcome.out
    assert len(ns["calls"]) == 1


def test_training_reaches_the_same_loss_and_reuses_graphs(run, ns):
    setup = """
        paddle.seed(0)
        nn = paddle.nn
        net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))
        optimizer = paddle.optimizer.SGD(0.05, parameters=net.parameters())
        x = paddle.randn([16, 4])
        target = x.sum(axis=1, keepdim=True)
    """
    loop = (
        "for step in range(200):\n"
        "    loss = ((net(x) - target) ** 2).mean()\n"
        "    loss.backward()\n"
        "    optimizer.step()\n"
        "    optimizer.clear_grad()"
    )
    run(setup)
    run(loop)
    plain = float(ns["loss"])
    run(setup)
    run(f"%%sot -o trace\n{loop}")
    assert float(ns["loss"]) == plain < 0.1
    assert ns["trace"].cache_hits >= 190
    assert len(ns["trace"].graphs) < 10
    assert all(stop.expected for stop in ns["trace"].breaks)
