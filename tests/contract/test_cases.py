"""Every case on every producer. Cases in Paddle's spelling are ported to PyTorch line for line."""

from pathlib import Path

import pytest

from tests.autograd.cells import Cell
from tests.needs import torch_is_older_than

ROOT = Path(__file__).parent.parent.parent
FOLDER = ROOT / "tests" / "cases" / "backward"

# docs/using/frameworks.md gives the reason for each of these.
HEALTHY_THERE = {
    ("paddle", "critic_stepped_too_early"),
    ("paddle", "label_on_a_masked_class"),
    ("paddle", "masked_class_in_soft_labels"),
    ("paddle", "scaler_cannot_cure_a_forward_overflow"),
    ("paddle", "update_by_hand_divides_by_zero"),
    ("torch", "heading_of_parked_car"),
    ("torch", "stuck_sensor_std"),
    ("torch", "reversal_one_gradient_too_many"),
}
CANNOT_RUN = {
    ("paddle", "gradients_overflow_when_summed"),
    ("paddle", "hook_drops_batch_axis"),
    ("paddle", "probability_loss_given_logits"),
    ("torch", "probability_loss_given_logits"),
    ("torch", "gradients_left_off"),
}
# They use classes that PyTorch lacks, or lays out another way.
NOT_PORTED = {
    "averaged_teacher_and_metric_healthy",
    "cell_state_kept_between_chunks",
    "head_copied_from_another_model_healthy",
    "tokenizer_in_an_idle_optimizer_healthy",
    "transformer_source_all_padding",
}


def cases():
    for path in sorted(FOLDER.rglob("*.py")):
        producers = ["torch"] if path.parent.name == "torch" else ["engine", "paddle", "torch"]
        for producer in producers[:2] if path.stem in NOT_PORTED else producers:
            name = f"{producer}-{path.parent.name}/{path.stem}"
            marks = [] if producer == "engine" else [getattr(pytest.mark, producer)]
            if (producer, path.stem) not in CANNOT_RUN:
                yield pytest.param(producer, path, id=name, marks=marks)


@pytest.mark.parametrize(("producer", "path"), list(cases()))
def test_the_only_finding_is_on_the_marked_line_and_no_bit_changes(producer, path):
    source = path.read_text()
    is_healthy = (producer, path.stem) in HEALTHY_THERE
    if (producer, path.stem) == ("torch", "heading_of_parked_car"):
        is_healthy = not torch_is_older_than("2.10")
    kind = "clean" if is_healthy else source.split()[2]
    plain = Cell(producer, source).run()
    unobserved = plain.bits()
    cell = Cell(producer, source)
    report = cell.diagnose()
    expected = (kind, "origin", "write" if "write" in cell.marks else None)
    assert cell.verdicts(report) == ([] if kind == "clean" else [expected])
    assert cell.bits() == unobserved
    assert type(cell.error) is type(plain.error)


def test_the_manual_lists_each_case_that_differs_between_producers():
    manual = (ROOT / "docs" / "using" / "frameworks.md").read_text(encoding="utf-8")
    assert not [case for _, case in HEALTHY_THERE | CANNOT_RUN if f"`{case}`" not in manual]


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
