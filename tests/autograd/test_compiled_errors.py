"""Faults other than a NaN inside `torch.compile`, which get the lines that they get uncompiled."""

import textwrap

import pytest

from tests.adapters.frameworks import Framework
from tests.autograd.cells import Cell

pytestmark = pytest.mark.torch

PROGRAMS = {
    "an output is overwritten": """
        def run(x):
            growth = (x * 2).exp()  # <- origin
            return growth, x.sin().sum()

        growth, rest = fast(run)(weight)
        growth.add_(1)  # <- write
        (growth.sum() + rest).backward()
    """,
    "an input is overwritten": """
        def run(x, mask):
            hidden = x.tanh() + mask
            hidden = hidden * mask  # <- origin
            return hidden.cos().sum()

        mask = torch.ones(3)
        loss = fast(run)(weight, mask)
        mask.zero_()  # <- write
        loss.backward()
    """,
    "the write is inside": """
        def run(mask):
            total = mask.sum()
            mask[1:].mul_(2)  # <- write
            return total + 1

        mask = torch.ones(3)
        loss = (weight * mask).sum()  # <- origin
        fast(run)(mask)
        loss.backward()
    """,
    "a second pass": """
        def run(x):
            hidden = x.exp()  # <- origin
            other = x.sin()
            return hidden + 1, other

        hidden, _ = fast(run)(weight)
        hidden.sum().backward()
        hidden.sum().backward()
    """,
    "a hook": """
        def run(x):
            hidden = x.tanh()  # <- origin
            return x.sin(), hidden

        other, hidden = fast(run)(weight)
        hidden.register_hook(lambda grad: {}["limit"])
        (hidden + other).sum().backward()
    """,
    "a custom derivative": """
        class Double(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x * 2

            @staticmethod
            def backward(ctx, grad):
                raise ValueError("no slope")

        def run(x):
            hidden = Double.apply(x.tanh())  # <- origin
            return hidden.sum()

        fast(run)(weight).backward()
    """,
    "shapes": """
        def run(x):
            hidden = x.tanh()
            return (hidden @ torch.ones(4, 2)).sum()  # <- origin

        fast(run)(weight).backward()
    """,
}
CUT = """
    encoder, head = torch.nn.Linear(3, 3), nn.Linear(3, 1)
    optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)

    def run(x):
        {inside}
        return head(hidden).square().sum()

    step = fast(run)
    for _ in range(5):
        {call}
        optimizer.step()
"""
CALL = "step(torch.ones(3)).backward()"
CUTS = {
    "detach": ("hidden = encoder(x).tanh().detach()  # <- origin", CALL),
    "data": ("hidden = encoder(x).data * 2  # <- origin", CALL),
    "no_grad": ("with torch.no_grad():\n            hidden = encoder(x)  # <- origin", CALL),
    "argmax": (
        "hidden = F.embedding(encoder(x).argmax(), head.weight.T) * x  # <- origin",
        CALL,
    ),
    "outside": (
        "hidden = x.tanh()",
        "step(encoder(torch.ones(3)).detach()).backward()  # <- origin",
    ),
    "made outside": (
        "hidden = x.detach()  # <- origin",
        "step(encoder(torch.ones(3))).backward()",
    ),
}
PROGRAMS |= {name: CUT.format(inside=inside, call=call) for name, (inside, call) in CUTS.items()}


def program(source, backend):
    cell = Cell("torch", textwrap.dedent(source) + "# torch")
    torch = cell.module
    cell.names["weight"] = torch.ones(3, requires_grad=True)
    cell.names["fast"] = torch.compile(backend=backend) if backend else lambda function: function
    return cell


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_lines_are_those_of_the_uncompiled_function(name, backend):
    uncompiled, compiled = program(PROGRAMS[name], None), program(PROGRAMS[name], backend)
    expected = uncompiled.diagnose()
    with Framework("torch").compiling():
        report = compiled.diagnose()
    marks = "origin", "write" if "write" in compiled.marks else None
    assert compiled.verdicts(report) == [(expected.findings[0].kind, *marks)]
    assert compiled.verdicts(report) == uncompiled.verdicts(expected)
    assert report.findings[0].reached == expected.findings[0].reached
    assert not [note for note in report.notes if "hides its ops" in note]


def test_a_detached_target_raises_no_alarm_and_no_bit_changes():
    source = """
        online, target = torch.nn.Linear(3, 3), nn.Sequential(nn.BatchNorm1d(3), nn.Dropout())

        def run(x):
            return (online(x) - target(x).detach()).square().mean()

        fast(run)(torch.rand(4, 3)).backward()
        statistics = target[0].running_mean
    """
    with Framework("torch").compiling():
        expected = program(source, "aot_eager").run().bits()
        observed = program(source, "aot_eager")
        report = observed.diagnose()
    assert (report.findings, observed.bits()) == ((), expected)
