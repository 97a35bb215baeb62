"""Verdicts when autograd runs nodes in the threads of devices. test_devices.py runs this file."""

from pathlib import Path

import pytest
import torch

from tests.autograd.cells import Cell
from tests.devices import stand_in

CASES = sorted((Path(__file__).parent.parent / "cases/backward/torch").glob("*.py"))
ORIGIN = [("nonfinite", "origin", None)]


@pytest.fixture(scope="module", autouse=True)
def devices(pytestconfig):
    stand_in.install(pytestconfig.cache.mkdir("stand_in"))
    # As an earlier cell would, this puts the caller's count of nodes ahead of a device's.
    hidden = torch.ones(1, device="standin", requires_grad=True)
    for _ in range(500):
        hidden = hidden * 1
    hidden.backward()


def diagnosed(source):
    cell = Cell("torch", source)
    report = cell.diagnose()
    return cell.verdicts(report), report


def test_each_device_has_a_thread_of_its_own():
    cell = Cell(
        "torch",
        """
        import threading
        threads = set()
        for device in "cpu", "standin:0", "standin:1":
            hidden = torch.ones((), device=device, requires_grad=True) * 2
            hidden.register_hook(lambda _: threads.add(threading.get_ident()))
            hidden.backward()
        """,
    ).run()
    assert (cell.error, len(cell.names["threads"])) == (None, 3)


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_a_case_gets_the_verdict_that_it_gets_on_the_cpu(path):
    expected, _ = diagnosed(path.read_text())
    with torch.device("standin"):
        assert diagnosed(path.read_text())[0] == expected


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpoint_keeps_the_line_inside(reentrant):
    verdicts, report = diagnosed(f"""
        def block(x):
            return (x * 0).sqrt()  # <- origin

        def outer(x):
            return torch.utils.checkpoint.checkpoint(block, x + 1, use_reentrant={reentrant})

        x = torch.ones(2, device="standin", requires_grad=True)
        torch.utils.checkpoint.checkpoint(outer, x, use_reentrant={reentrant}).sum().backward()
    """)
    assert (verdicts, report.notes, report.pass_count) == (ORIGIN, (), 1)


@pytest.mark.parametrize("device", ["cpu", "standin"])
@pytest.mark.parametrize(
    "first",
    [
        "(slope,) = torch.autograd.grad(y, x, create_graph=True)",
        "y.backward(create_graph=True); slope, x.grad = x.grad, None",
    ],
)
def test_the_nodes_of_a_first_derivative_have_its_line(device, first):
    verdicts, report = diagnosed(f"""
        x = torch.zeros(2, device="{device}", requires_grad=True)
        y = x.pow(1.5).sum()
        {first}  # <- origin
        slope.sum().backward()
    """)
    assert (verdicts, report.notes) == (ORIGIN, ())


# The hooks hold each thread inside a node until the other has got to one.
BESIDE = """
    import threading

    meeting = threading.Barrier(2, timeout=60)

    class Meet(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: (meeting.wait(), meeting.wait(), grad)[2])

    class Fail(Meet):
        backward = staticmethod(lambda ctx, grad: (meeting.wait(), meeting.wait(), {{}}["key"])[2])

    ours = torch.zeros(3, device="{ours}", requires_grad=True)
    hidden = ours.sqrt()  # <- origin
    hidden = {middle}.apply(hidden)  # <- middle
    other = Meet.apply(torch.ones(3, device="{other}", requires_grad=True).exp())
    for _ in range(15):
        hidden, other = hidden.tanh(), other.sin()
    (hidden.sum().cpu() + other.sum().cpu()).backward()
"""
PAIRS = [("standin:0", "cpu"), ("cpu", "standin:0"), ("standin:1", "standin:0")]


@pytest.mark.parametrize(("ours", "other"), PAIRS)
def test_a_branch_on_another_device_takes_no_blame_for_an_infinity(ours, other):
    for _ in range(5):
        verdicts, report = diagnosed(BESIDE.format(ours=ours, other=other, middle="Meet"))
        assert (verdicts, report.findings[0].reached) == (ORIGIN, ("ours.grad",))


@pytest.mark.parametrize(("ours", "other"), PAIRS)
def test_a_branch_on_another_device_takes_no_blame_for_an_error(ours, other):
    for _ in range(5):
        verdicts, _ = diagnosed(BESIDE.format(ours=ours, other=other, middle="Fail"))
        assert verdicts == [("raises", "middle", None)]


PARALLEL = """
    class Middle(torch.nn.Module):
        def forward(self, x):
            return {middle}  # <- origin

    model = nn.Sequential(nn.Linear(2, 2, bias=False), {layer}, nn.Linear(2, 1)).to("standin:0")
    parallel = nn.DataParallel(model, device_ids=[0, 1])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(2):
        out = parallel(torch.tensor([[1.0, 2.0], [0.0, 0.0]]))  # <- call
        out.sum().backward()
        optimizer.step()
        optimizer.zero_grad()
"""


def test_a_fault_in_a_replica_of_data_parallel_is_named():
    verdicts, report = diagnosed(PARALLEL.format(middle="(x * x).sqrt()", layer="Middle()"))
    assert (verdicts, report.findings[0].reached) == (ORIGIN, ("model[0].weight.grad",))


def test_a_replica_with_no_line_of_the_users_is_named_at_the_call():
    verdicts, report = diagnosed(PARALLEL.format(middle="x", layer="nn.RMSNorm(2, eps=0.0)"))
    assert (verdicts, report.findings[0].layer) == ([("nonfinite", "call", None)], "Sequential[1]")


def test_healthy_data_parallel_training_is_quiet():
    verdicts, report = diagnosed(PARALLEL.format(middle="x.tanh()", layer="Middle()"))
    assert (verdicts, report.notes, report.pass_count) == ([], (), 2)


def test_moving_a_bad_weight_to_a_device_is_no_write():
    verdicts, _ = diagnosed("""
        model = torch.nn.Linear(2, 1)
        nn.init.constant_(model.weight, float("nan"))  # <- origin
        model.to("standin")(torch.ones(2, device="standin")).sum().backward()
    """)
    assert verdicts == ORIGIN
