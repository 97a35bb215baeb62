"""A fault planted deep inside a model that we did not write."""

import pytest

from tests.autograd.cells import Cell


@pytest.mark.paddle
def test_a_root_at_zero_inside_resnet_is_named_with_its_layer():
    cell = Cell(
        "paddle",
        """
        class Root(nn.Layer):
            def forward(self, x):
                return paddle.sqrt(F.relu(x) * x)  # <- origin

        net = paddle.vision.models.resnet18(num_classes=10)
        images, labels = paddle.rand([2, 3, 32, 32]), paddle.to_tensor([1, 2])
        F.cross_entropy(net(images), labels).backward()
        net.layer3[1].relu = Root()
        F.cross_entropy(net(images), labels).backward()
        """,
    )
    report = cell.diagnose()
    assert (cell.verdicts(report), report.notes) == ([("nonfinite", "origin", None)], ())
    (finding,) = report.findings
    assert (finding.layer, finding.pass_number) == ("ResNet.layer3[1].relu", 2)
    assert "net.conv1.weight.grad" in finding.reached
