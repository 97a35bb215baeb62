"""A finding that came from data names its samples."""

import pytest

from tests.autograd.cells import Cell

SOURCE = """
import numpy as np
depths = np.linspace(1, 2, 240 * 4, dtype=np.float32).reshape(240, 4)
depths[137, 2] = {value}
class Depths(paddle.io.Dataset):
    def __len__(self):
        return len(depths)
    def __getitem__(self, index):
        return np.ones(3, np.float32), depths[index]
model = nn.Linear(3, 4)
loader = paddle.io.DataLoader(Depths(), batch_size=4, shuffle=True, num_workers={workers})
for image, depth in loader:  # <- loop
    {loss}  # <- origin
    loss.backward()
"""


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("detailed_passes", [2, 100])
@pytest.mark.parametrize(
    ("value", "loss", "line"),
    [
        ("0", "loss = (model(image) - paddle.log(depth.clip(min=0))).mean()", "origin"),
        ("np.nan", "loss = (model(image) - depth).mean()", "loop"),
        ("0", "loss = (model(image) ** 2 * depth).sqrt().mean()", "origin"),
    ],
)
def test_a_shuffled_sample_is_named_by_its_index(
    producer, workers, detailed_passes, value, loss, line
):
    cell = Cell(producer, SOURCE.format(value=value, loss=loss, workers=workers))
    report = cell.diagnose(detailed_passes=detailed_passes)
    assert cell.verdicts(report) == [("nonfinite", line, None)]
    assert report.findings[0].samples == (137,)
    assert "sample 137 of the dataset" in report.findings[0].message


def test_rows_that_were_reordered_name_no_sample(producer):
    loss = "loss = (model(image) - depth[paddle.to_tensor([3, 2, 1, 0])].log()).mean()"
    report = Cell(producer, SOURCE.format(value=0, loss=loss, workers=0)).diagnose()
    assert [finding.samples for finding in report.findings] == [()]


def test_a_fault_of_the_model_names_no_sample(producer):
    loss = "loss = (model(image) * depth - 99).sqrt().mean()"
    report = Cell(producer, SOURCE.format(value=1, loss=loss, workers=0)).diagnose()
    assert [finding.samples for finding in report.findings] == [()]


def test_an_op_that_fails_on_every_sample_names_none(producer):
    loss = "loss = (model(image / (image - 1)) - depth).mean()"
    report = Cell(producer, SOURCE.format(value=1, loss=loss, workers=0)).diagnose()
    assert [finding.samples for finding in report.findings] == [()]
    assert "It came from" not in report.findings[0].message


def test_without_a_loader_the_variable_and_the_row_are_given(producer):
    report = Cell(
        producer,
        """
        depth = paddle.to_tensor([[1.0], [2.0], [0.0], [4.0]])
        (nn.Linear(1, 1)(paddle.ones([4, 1])) - depth.log()).mean().backward()
        """,
    ).diagnose()
    assert "It came from row 2 of depth." in report.findings[0].message
