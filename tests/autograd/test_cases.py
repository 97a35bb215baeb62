"""Every case on both frameworks. The engine's cases include PyTorch's in Paddle's spelling."""

from pathlib import Path

import pytest

from tests.autograd.cells import Cell

FOLDER = Path(__file__).parent.parent / "cases" / "backward"

# Faults that a framework does not have, or raises no error for.
HEALTHY_THERE = {
    ("paddle", "critic_stepped_too_early"),  # Its optimizers leave the version as it was.
    ("paddle", "label_on_a_masked_class"),  # Its softmax is clipped at -64.
    ("paddle", "masked_class_in_soft_labels"),
    ("torch", "heading_of_parked_car"),  # It takes these slopes to be 0.
    ("torch", "stuck_sensor_std"),
    ("torch", "reversal_one_gradient_too_many"),  # It drops a spare None.
}
CANNOT_RUN = {
    ("paddle", "gradients_overflow_when_summed"),  # No float16 add on the CPU.
    ("paddle", "hook_drops_batch_axis"),  # It accepts the shape, and gradients then vary by run.
}


def cases():
    for path in sorted(FOLDER.glob("*/*.py")):
        for framework in ["torch"] if path.parent.name == "torch" else ["paddle", "torch"]:
            name = f"{framework}-{path.parent.name}/{path.stem}"
            marks = [getattr(pytest.mark, framework)]
            if (framework, path.stem) not in CANNOT_RUN:
                yield pytest.param(framework, path, id=name, marks=marks)


@pytest.mark.parametrize(("framework", "path"), list(cases()))
def test_the_only_finding_is_on_the_marked_line_and_no_bit_changes(framework, path):
    source = path.read_text()
    kind = "clean" if (framework, path.stem) in HEALTHY_THERE else source.split()[2]
    plain = Cell(framework, source).run()
    unobserved = plain.bits()
    cell = Cell(framework, source)
    report = cell.diagnose()
    expected = (kind, "origin", "write" if "write" in cell.marks else None)
    assert cell.verdicts(report) == ([] if kind == "clean" else [expected])
    assert cell.bits() == unobserved
    assert type(cell.error) is type(plain.error)


@pytest.mark.parametrize(
    ("framework", "constructor"),
    [
        pytest.param(framework, constructor, marks=getattr(pytest.mark, framework))
        for framework, names in [("paddle", "Tensor assign"), ("torch", "Tensor from_numpy")]
        for constructor in names.split()
    ],
)
def test_a_round_trip_is_followed_through_other_constructors(framework, constructor):
    cell = Cell(
        framework,
        f"""
        encoder, head = nn.Linear(2, 2), nn.Linear(2, 1)
        features = encoder(paddle.eye(2)).numpy()  # <- origin
        head(paddle.{constructor}(features * 2)).sum().backward()
        """,
    )
    assert cell.verdicts(cell.diagnose()) == [("nograd", "origin", None)]
