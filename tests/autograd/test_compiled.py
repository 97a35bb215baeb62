"""Faults inside `torch.compile`, whose graph is run again to find their lines."""

import gc
import weakref

import pytest

from tests.adapters.frameworks import Framework
from tests.autograd.cells import Cell

pytestmark = pytest.mark.torch

MODEL = """
    class Odd(torch.nn.Module):
        def forward(self, x):
            return {fault}  # <- origin

    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout(0.5), Odd())
    fast = torch.compile(model, backend="{backend}")
    fast(torch.randn(4, 3)).tanh().sum().backward()
"""


@pytest.fixture(autouse=True)
def compiler():
    with Framework("torch").compiling() as compiler:
        yield compiler


@pytest.mark.parametrize(
    ("backend", "fault", "node", "phase"),
    [
        ("aot_eager", "(x * x).sqrt()", "SqrtBackward0 in CompiledFunctionBackward", "derivative"),
        ("aot_eager", "x.log() * 2", "LogBackward0 in CompiledFunctionBackward", "forward"),
        ("eager", "(x * x).sqrt()", "SqrtBackward0", "derivative"),
        ("eager", "x.log() * 2", "LogBackward0", "forward"),
    ],
)
def test_the_verdict_is_that_of_the_uncompiled_model_and_no_bit_changes(
    backend, fault, node, phase
):
    source = MODEL.format(fault=fault, backend=backend)
    plain, observed = Cell("torch", source).run(), Cell("torch", source)
    expected = plain.bits()
    report = observed.diagnose()
    assert observed.bits() == expected
    statistics = [cell.names["model"][1].running_mean.tolist() for cell in (plain, observed)]
    assert statistics[0] == statistics[1]

    assert observed.verdicts(report) == [("nonfinite", "origin", None)]
    (finding,), (note,) = report.findings, report.notes
    assert (finding.node, finding.phase) == (node, phase)
    assert finding.layer.endswith("[3]") and "running its graph again" in note
    with plain.module.compiler.set_stance("force_eager"):
        (uncompiled,) = Cell("torch", source).diagnose().findings
    assert finding.message.replace(" in CompiledFunctionBackward", "") == uncompiled.message
    assert (finding.hint, finding.reached) == (uncompiled.hint, uncompiled.reached)


def test_a_graph_from_before_the_run_after_a_break_and_in_a_checkpoint():
    earlier = Cell(
        "torch",
        """
        def root(x):
            return x.sqrt()  # <- origin

        @torch.compile(backend="aot_eager")
        def size(x):
            if x.sum() > -1:
                x = torch.utils.checkpoint.checkpoint(root, x * 2, use_reentrant=False)
            return x.sum(), x.tanh()

        weight = torch.zeros(3, requires_grad=True)
        size(weight)
        """,
    ).run()
    before = {name: value for name, value in earlier.names.items() if "__compiled_fn" in name}
    later = Cell("torch", "size(weight)[0].backward()  # torch")
    later.names |= {name: earlier.names[name] for name in ("size", "weight")}
    (finding,) = later.diagnose().findings
    assert [it.function for it in finding.stack[-2:]] == ["size", "root"]
    assert finding.origin.lineno == earlier.marks["origin"]
    assert len(before) == 2 and before.items() <= earlier.names.items()


@pytest.mark.parametrize(
    "obstacle", ["x = counted(x)", "scale.mul_(2)"], ids=["the user's code", "a changed input"]
)
def test_a_graph_that_cannot_be_repeated_is_named_at_its_call(obstacle):
    faulty = Cell(
        "torch",
        f"""
        calls, scale = [], torch.ones(2)
        counted = torch.compiler.allow_in_graph(lambda x: calls.append(x) or x * 1)

        @torch.compile(backend="eager")
        def root(x):
            {obstacle}
            return (x * scale).sqrt()

        size = root(torch.zeros(2, requires_grad=True))  # <- origin
        calls.clear()
        size.sum().backward()
        """,
    )
    report = faulty.diagnose()
    assert (faulty.verdicts(report), faulty.names["calls"]) == ([("nonfinite", "origin", None)], [])
    (note,) = report.notes
    assert "hides its ops, so a verdict stops at that call" in note


@pytest.mark.parametrize("ending", ["loss.backward()", "del loss"])
def test_the_inputs_of_a_graph_are_not_kept_past_its_pass(ending):
    observed = Cell(
        "torch",
        f"""
        batch = torch.ones(2)
        memory = weak(batch.untyped_storage())
        loss = torch.compile(torch.add, backend="eager")(batch, weight).sum()
        del batch
        {ending}
        collect()
        kept = memory()
        """,
    )
    weight = observed.module.ones(2, requires_grad=True)
    observed.names |= {"weak": weakref.ref, "collect": gc.collect, "weight": weight}
    assert observed.diagnose().notes == ()
    assert observed.names["kept"] is None
