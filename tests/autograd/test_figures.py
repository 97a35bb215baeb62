"""The figures of a PyTorch gradient, which is read where it lies."""

import pytest

from tests.autograd.cells import Cell

pytestmark = pytest.mark.torch


@pytest.mark.parametrize(
    "meddling",
    [
        "",
        "turned.register_hook(lambda g: g * 3)",
        "turned.grad_fn.register_hook(lambda made, given: (made[0].mul_(3),))",
        "turned.grad_fn.register_hook(lambda made, given: (made[0] * 3,))",
        "loss = loss + weight.sum()",
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_a_parameter_behind_a_view_has_the_figures_of_its_own_gradient(meddling, dtype):
    cell = Cell(
        "torch",
        f"""
        weight = torch.ones(2, 3, dtype=torch.{dtype}, requires_grad=True)
        turned = weight.t()
        loss = (turned * torch.arange(-2, 4).view(3, 2)).sum()
        {meddling}
        loss.backward()
        """,
    )
    (parameter,) = cell.diagnose().passes[-1].parameters
    figures, actual = parameter.gradient, cell.names["weight"].grad.double()
    assert figures.shape == (2, 3)
    assert (figures.minimum, figures.maximum) == (actual.min().item(), actual.max().item())
    assert figures.mean == pytest.approx(actual.mean().item())
    assert figures.norm == pytest.approx(actual.norm().item(), rel=0.01)


def test_a_tensor_that_was_read_can_still_be_resized():
    cell = Cell(
        "torch",
        """
        weight = torch.ones(2, requires_grad=True)
        scale = torch.ones(2) * 2
        (weight * scale).sum().backward()
        sizes = [len(tensor.resize_(100)) for tensor in (scale, weight.grad)]
        """,
    )
    cell.diagnose()
    assert cell.names["sizes"] == [100, 100]
