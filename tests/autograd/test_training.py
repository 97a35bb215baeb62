"""What the other parts of a training script do to a verdict: loaders, norms, set-up, warnings."""

import warnings

import pytest

import sot_notebook
from tests.autograd.cells import Cell

LOADERS = {
    "paddle": "paddle.io.DataLoader(Rows(), batch_size=2)",
    "torch": "paddle.utils.data.DataLoader(Rows(), batch_size=2, num_workers=1)",
}


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_nan_in_a_batch_is_laid_to_the_loader_alone(cell, framework):
    faulty = cell(f"""
        import numpy as np

        class Rows(paddle.{"io" if framework == "paddle" else "utils.data"}.Dataset):
            def __len__(self):
                return 4

            def __getitem__(self, index):
                return np.float32([index, np.nan if index == 3 else 1])

        model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1D(2), nn.Linear(2, 1))
        for batch in {LOADERS[framework]}:  # <- origin
            model(batch).sum().backward()
    """)
    report = faulty.diagnose()
    assert faulty.verdicts(report) == [("nonfinite", "origin", None)]
    assert report.findings[0].message.startswith("NaN entered the computation here (1 of 4")


def test_spoiled_running_statistics_are_laid_to_the_call_that_updated_them(cell):
    faulty = cell("""
        norm = nn.BatchNorm1D(2)
        norm(paddle.to_tensor([[float("nan"), 1.0], [0.0, 2.0]]))  # <- origin
        norm(paddle.rand([2, 2])).sum().backward()
        norm.eval()
        norm(paddle.rand([2, 2])).sum().backward()
    """)
    report = faulty.diagnose()
    assert faulty.verdicts(report) == [("nonfinite", "origin", None)]
    assert report.findings[0].pass_number == 2


@pytest.mark.torch
def test_a_parameter_that_is_set_up_through_a_view():
    faulty = Cell(
        "torch",
        """
        table = torch.nn.Embedding(4, 2, padding_idx=0)
        with torch.no_grad():
            row = table.weight[1]
            row.zero_()
        F.layer_norm(table(torch.tensor([1])), [2], eps=0).sum().backward()  # <- origin
        """,
    )
    report = faulty.diagnose()
    assert faulty.verdicts(report) == [("nonfinite", "origin", None)]
    # The frames through which PyTorch reaches the observer are no part of the program.
    assert report.findings[0].stack[-1] == report.findings[0].origin


@pytest.mark.torch
def test_warnings_keep_their_lines_and_are_shown_once_for_each():
    cell = Cell(
        "torch",
        """
        for _ in range(2):
            F.mse_loss(torch.ones(3, 1), torch.ones(3))
            F.mse_loss(torch.ones(3, 1), torch.ones(3))
            F.softmax(torch.ones(3))
            torch.range(0, 1)
        """,
    )

    def shown():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default")
            exec(cell.statements[0], cell.names)
        return [(it.filename, it.lineno, str(it.message)) for it in caught]

    expected = shown()
    with sot_notebook.backward_debug(on="torch"):
        assert shown() == expected
    assert [lineno for _, lineno, _ in expected] == [2, 3, 4, 5]


@pytest.mark.paddle
def test_a_recurrent_layer_left_in_eval_mode():
    failed = Cell(
        "paddle",
        """
        rnn, head = nn.GRU(2, 2), nn.Linear(2, 1)
        rnn.eval()
        states, _ = rnn(paddle.ones([1, 3, 2]))  # <- origin
        F.cross_entropy(head(states[:, -1]), paddle.to_tensor([0])).backward()
        """,
    )
    report = failed.diagnose()
    assert failed.verdicts(report) == [("raises", "origin", None)]
    assert "call train()" in report.notes[0]


@pytest.mark.torch
def test_lazy_layers_are_diagnosed_from_their_first_call():
    faulty = Cell(
        "torch",
        """
        model = nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d(), nn.LazyLinear(1))
        (model(torch.randn(4, 2)) * 0).sqrt().sum().backward()  # <- origin
        """,
    )
    report = faulty.diagnose()
    assert (faulty.verdicts(report), report.notes) == ([("nonfinite", "origin", None)], ())
    assert "model[0].weight.grad" in report.findings[0].reached


def test_spectral_norm_is_no_cut(cell):
    """Paddle makes its first vectors from parameters that it then throws away."""
    healthy = cell("""
        layer = nn.utils.spectral_norm(nn.Linear(3, 2))
        layer(paddle.rand([2, 3])).sum().backward()
    """)
    report = healthy.diagnose()
    assert (report.findings, report.notes, report.pass_count) == ((), (), 1)


@pytest.mark.torch
@pytest.mark.parametrize(("label", "all_ignored"), [(-100, True), (0, False)])
def test_a_batch_whose_labels_are_all_ignored(label, all_ignored):
    faulty = Cell(
        "torch",
        f"""
        logits, labels = torch.rand(2, 3, requires_grad=True), torch.tensor([-100, {label}])
        F.cross_entropy(logits, labels, torch.tensor([0.0, 1.0, 1.0])).backward()
        """,
    )
    (finding,) = faulty.diagnose().findings
    assert finding.hint.startswith("Every label is ignored") == all_ignored
