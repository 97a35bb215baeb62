"""A checkpointed function that does something else when PyTorch recomputes it."""

import pytest

from tests.autograd.cells import Cell

pytestmark = pytest.mark.torch

BLOCK = """
    from torch.utils.checkpoint import checkpoint

    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.base, self.drop = nn.Linear(4, 4), nn.Dropout(0.5)
            self.wide, self.rows = {wide}, 3

        def forward(self, x):
            hidden = F.relu(self.base(x))
            hidden = self.drop(hidden)  # <- dropout
            if self.wide:
                hidden = hidden.repeat(1, 2).tanh()[:, :4]  # <- branch
            return hidden[: self.rows].sigmoid()  # <- last

    block = Block()
    out = checkpoint(block, torch.randn(3, 4, requires_grad=True), use_reentrant=False)
    {change}
    out.sum().backward()
"""


@pytest.mark.parametrize(
    ("wide", "change", "line", "said"),
    [
        (True, "block.wide = False", "branch", "was skipped in the recomputation"),
        (False, "block.wide = True", "branch", "had not run at that point in the forward pass"),
        (True, "block.eval()", "dropout", "was skipped in the recomputation"),
        (True, "block.rows = 2", "last", "float32[3, 4] tensor in the forward pass"),
    ],
)
def test_the_call_at_which_the_runs_part_is_named(wide, change, line, said):
    source = BLOCK.format(wide=wide, change=change)
    plain, observed = Cell("torch", source).run(), Cell("torch", source)
    report = observed.diagnose()
    assert observed.verdicts(report) == [("raises", line, None)]
    assert said in report.findings[0].message
    assert (type(observed.error), str(observed.error)) == (type(plain.error), str(plain.error))


def test_a_layer_of_pytorchs_own_is_named_by_its_path():
    cell = Cell(
        "torch",
        """
        model = torch.nn.Sequential(nn.Linear(2, 3), nn.Dropout(), nn.Linear(3, 1))
        x = torch.ones(4, 2)
        out = torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False)  # <- origin
        model.eval()
        out.sum().backward()
        """,
    )
    report = cell.diagnose()
    assert cell.verdicts(report) == [("raises", "origin", None)]
    assert report.findings[0].layer == "Sequential[1]"
