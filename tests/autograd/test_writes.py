"""PyTorch's writes that raise no version counter: fused optimizers and `.data = ...`."""

import pytest

from tests.autograd.cells import Cell

pytestmark = pytest.mark.torch


@pytest.mark.parametrize(
    "optimizer",
    [
        "Adam(weights, eps=0.0",
        "AdamW(weights, eps=0.0",
        "Adagrad(weights, eps=0.0",
        "SGD(weights, lr=3e38, weight_decay=1e30",
    ],
)
def test_a_fused_step_is_the_write_that_made_the_nan(optimizer):
    cell = Cell(
        "torch",
        f"""
        model = torch.nn.Linear(2, 1)
        weights = model.parameters()
        optimizer = torch.optim.{optimizer}, fused=True)
        for _ in range(2):
            model(torch.tensor([1.0, 0.0])).sum().backward()
            optimizer.step()  # <- origin
        """,
    )
    assert cell.verdicts(cell.diagnose()) == [("nonfinite", "origin", None)]


@pytest.mark.parametrize("early", [True, False])
def test_a_fused_step_between_forward_and_backward_gets_a_note(early):
    cell = Cell(
        "torch",
        f"""
        model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        for _ in range(2):
            model(torch.ones(1, 2)).sum().backward()
            loss = model(torch.ones(1, 2)).sum()  # <- used
            {"optimizer.step()" if early else "loss.backward()"}  # <- first
            {"loss.backward()" if early else "optimizer.step()"}
        """,
    )
    report = cell.diagnose()
    said = [note for note in report.notes if "fused optimizer" in note]
    lines = f"line {cell.marks['used']} was updated at cell", f"line {cell.marks['first']}, before"
    assert [all(line in note for line in lines) for note in said] == [True] * early
    assert not (report.findings or report.has_gaps)


@pytest.mark.parametrize(
    "move",
    [
        "model.to(torch.float64).float()",
        "model.cpu()",
        "model.bfloat16().type(torch.float32)",
        "model.weight.data = model.weight.data.to(torch.float32).contiguous().clone()",
    ],
)
def test_moving_a_bad_weight_is_not_the_write_that_spoiled_it(move):
    cell = Cell(
        "torch",
        f"""
        model = torch.nn.Linear(2, 1)
        with torch.no_grad():
            model.weight[0, 0] = float("nan")  # <- origin
        {move}
        model(torch.ones(2)).sum().backward()
        """,
    )
    assert cell.verdicts(cell.diagnose()) == [("nonfinite", "origin", None)]


@pytest.mark.parametrize(
    "write",
    [
        "model.half().float()",
        "model.weight.data = model.weight.data.clone().mul_(1e38)",
        "model.weight.data = model.weight.data / 0",
    ],
)
def test_an_assignment_that_brings_the_infinity_is_blamed(write):
    cell = Cell(
        "torch",
        f"""
        model = torch.nn.Linear(2, 1)
        nn.init.constant_(model.weight, 1e5)
        {write}  # <- origin
        model(torch.ones(2)).sum().backward()
        """,
    )
    assert cell.verdicts(cell.diagnose()) == [("nonfinite", "origin", None)]


def test_a_move_hides_neither_a_stale_write_nor_a_missing_gradient():
    stale = Cell(
        "torch",
        """
        model = torch.nn.Linear(2, 2)
        loss = model(torch.ones(1, 2, requires_grad=True)).sum()  # <- origin
        nn.init.ones_(model.weight)  # <- write
        model.to("cpu")
        loss.backward()
        """,
    )
    assert stale.verdicts(stale.diagnose()) == [("raises", "origin", "write")]
    cut = Cell(
        "torch",
        """
        model = torch.nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
        for _ in range(2):
            hidden = model[0](torch.ones(2)).detach()  # <- origin
            model[1](hidden).sum().backward()
            model.to("cpu")
        """,
    )
    assert cut.verdicts(cut.diagnose()) == [("nograd", "origin", None)]


def test_parameters_that_we_follow_can_be_swapped_unless_the_program_refers_to_them_weakly():
    source = """
        import weakref
        first, second = torch.nn.Linear(2, 1), nn.Linear(2, 1)
        first(torch.ones(2)).sum().backward()
        first.zero_grad()
        torch.utils.swap_tensors(first.weight, second.weight)
        held = weakref.ref(first.weight)
        try:
            torch.utils.swap_tensors(first.weight, second.weight)
        except RuntimeError as error:
            refusal = str(error)
    """
    expected, observed = Cell("torch", source).run().bits(), Cell("torch", source)
    observed.diagnose()
    assert observed.bits() == expected and "weakref" in observed.names["refusal"]
