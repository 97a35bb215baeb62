"""A hint gives the cause that the values show, and never advice that would hide it."""

import pytest

from tests.autograd.cells import Cell


def only_finding(producer, source):
    cell = Cell(producer, source)
    report = cell.diagnose()
    assert [origin for _, origin, _ in cell.verdicts(report)] == ["origin"]
    return report.findings[0]


def test_a_sum_over_no_label_divided_by_their_count(producer):
    finding = only_finding(
        producer,
        """
        labels = paddle.to_tensor([-100, -100])
        total = F.cross_entropy(nn.Linear(4, 5)(paddle.ones([2, 4])), labels, reduction="sum")
        loss = total / (labels != -100).astype("float32").sum()  # <- origin
        loss.backward()
        """,
    )
    assert "-100" in finding.hint and "epsilon" not in finding.hint


# Paddle's softmax gives such a row numbers.
@pytest.mark.parametrize("producer", ["engine", pytest.param("torch", marks=pytest.mark.torch)])
def test_the_sample_whose_keys_are_all_masked_is_named(producer):
    finding = only_finding(
        producer,
        """
        scores = nn.Linear(4, 4)(paddle.ones([3, 2, 4, 4]))
        hidden = paddle.to_tensor([False, False, True]).reshape([3, 1, 1, 1])
        scores = scores.masked_fill(hidden, float("-inf"))
        weights = F.softmax(scores)  # <- origin
        weights.sum().backward()
        """,
    )
    assert "Every key of sample 2 of the batch" in finding.hint


@pytest.mark.torch
@pytest.mark.parametrize("batch_first", [True, False])
def test_that_sample_is_named_in_either_layout_of_torchs_attention(batch_first):
    finding = only_finding(
        "torch",
        f"""
        attend = nn.MultiheadAttention(8, 2, batch_first={batch_first})
        x, padding = torch.randn(3, 5, 8), torch.zeros(3, 5, dtype=torch.bool)
        x, padding[2] = x if {batch_first} else x.transpose(0, 1), True
        attend(x, x, x, key_padding_mask=padding)[0].sum().backward()  # <- origin
        """,
    )
    assert "Every key of sample 2 of the batch" in finding.hint
    assert "first at" not in finding.message


@pytest.mark.torch
def test_log_probabilities_as_the_target_of_kl_div():
    source = "p = nn.Linear(2, 3)(torch.ones(4, 2)).log_softmax(-1)\n"
    finding = only_finding("torch", source + "F.kl_div(p, p.detach()).backward()  # <- origin")
    assert "log_target=True" in finding.hint


@pytest.mark.torch
def test_a_transcript_that_is_longer_than_its_input():
    finding = only_finding(
        "torch",
        """
        scores = nn.Linear(6, 5)(torch.randn(4, 2, 6)).log_softmax(-1)
        lengths = torch.tensor([4, 4]), torch.tensor([2, 6])
        F.ctc_loss(scores, torch.randint(1, 5, (2, 6)), *lengths).backward()  # <- origin
        """,
    )
    assert "Sample 1 of the batch has 6 symbols and 4 frames" in finding.hint


@pytest.mark.torch
@pytest.mark.parametrize(
    ("dtype", "eps", "words"), [("half", 1e-8, "is 0 in float16"), ("float", 0.0, "eps is 0")]
)
def test_an_epsilon_that_is_zero(dtype, eps, words):
    finding = only_finding(
        "torch",
        f"""
        model = nn.Linear(2, 1).{dtype}()
        optimizer = torch.optim.Adam(model.parameters(), eps={eps})
        for _ in range(2):
            model(torch.tensor([1.0, 0.0]).{dtype}()).sum().backward()
            optimizer.step()  # <- origin
        """,
    )
    assert words in finding.hint


@pytest.mark.parametrize("passed", ["z + (code - z).detach()", "(-z + code).detach() + z"])
def test_a_straight_through_detach_is_not_to_be_removed(producer, passed):
    finding = only_finding(
        producer,
        f"""
        encoder, table = nn.Linear(2, 3), nn.Embedding(4, 3)
        z, code = encoder(paddle.ones([2, 2])), table(paddle.to_tensor([0, 1]))
        passed = {passed}  # <- origin
        (nn.Linear(3, 1)(passed) ** 2).sum().backward()
        """,
    )
    assert finding.reached == ("table.weight",)
    assert "straight-through" in finding.hint and "Remove" not in finding.hint


def test_an_array_that_only_picks_rows_is_no_cut(producer):
    only_finding(
        producer,
        """
        scorer, head = nn.Linear(4, 3), nn.Linear(3, 1)
        scores = scorer(paddle.randn([8, 4]))
        order = scores.numpy()[:, 0].argsort()
        rows = scores.numpy()  # <- origin
        head(paddle.to_tensor(rows[order[:4]])).sum().backward()
        """,
    )


@pytest.mark.parametrize("join", ["paddle.stack(terms).sum()", "sum(terms).sum()"])
def test_a_line_that_fails_in_every_turn_is_one_finding_with_a_count(producer, join):
    finding = only_finding(
        producer,
        f"""
        w = paddle.to_tensor([1.0, 3.0], stop_gradient=False)
        terms = [paddle.log(w - 2) * turn for turn in range(40)]  # <- origin
        {join}.backward()
        """,
    )
    assert "40 times" in finding.message


@pytest.mark.parametrize(
    ("used", "summary"),
    [
        ("model", "all 8 parameters of model"),
        ("model[1]", "all 4 parameters of model[1]"),
        ("nn.Sequential(model[0], model[1][0])", "4 of the 8 trainable parameters of model"),
    ],
)
def test_many_parameters_are_summed_up(producer, used, summary):
    finding = only_finding(
        producer,
        f"""
        inner = [nn.Linear(2, 2) for _ in range(4)]
        model = nn.Sequential(inner[0], nn.Sequential(*inner[1:3]), inner[3])
        ({used}(paddle.ones([2])) * 0).log().sum().backward()  # <- origin
        """,
    )
    assert finding.reached_summary == summary
    assert f" {len(finding.reached)} " in f" {summary}"


def test_parameters_that_no_variable_holds_are_named_from_their_model(producer):
    finding = only_finding(
        producer,
        """
        hidden = {"a": {"b": nn.Sequential(nn.Linear(2, 2))}}
        (hidden["a"]["b"](paddle.ones([2])) * 0).log().sum().backward()  # <- origin
        """,
    )
    assert finding.reached == ("Sequential[0].bias.grad", "Sequential[0].weight.grad")


@pytest.mark.parametrize(
    "logits",
    [
        "nn.Linear(8, 2)(F.relu(nn.Linear(2, 8)(features)))",
        "paddle.matmul(features, nn.Linear(2, 2).weight.abs())",
        "nn.Linear(2, 2)(amounts) - features",
    ],
)
def test_a_log_of_zero_in_the_features_is_no_mask(producer, logits):
    finding = only_finding(
        producer,
        f"""
        amounts = paddle.to_tensor([[1.0, 2.0], [0.0, 3.0]])
        features = amounts.log() - 3.5  # <- origin
        F.cross_entropy({logits}, paddle.to_tensor([0, 1])).backward()
        """,
    )
    assert "log(0) is -Inf" in finding.hint
