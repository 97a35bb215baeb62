"""Which Python-side paths carry a value from `numpy()` or `item()` back into a tensor."""

import textwrap

import pytest

START = """\
import math, types
import numpy as np
encoder, head = paddle.nn.Linear(2, 2), paddle.nn.Linear(2, 1)
features, other = encoder(paddle.ones([2])), np.ones(2, "float32")
box, table, rows = types.SimpleNamespace(), {}, []
def same(value):
    return value
def read(tensor):
    return other, tensor.numpy()
def wrap(array):
    return paddle.to_tensor(array * 2)
"""

CARRIED = [
    "a = features.numpy()\nb = a + 1\nx = paddle.to_tensor(b)",
    "x = paddle.to_tensor(np.asarray(features) + 1)",
    "x = paddle.to_tensor([math.sin(v) for v in features.tolist()])",
    "x = paddle.to_tensor([float(v) + 1 for v in features])",
    "a = same(features.numpy() + 1)\nx = wrap(a)",
    "_, a = read(features)\nx = wrap(a)",
    "box.a = features.numpy() + 1\nx = paddle.to_tensor(box.a)",
    "table['a'] = features.numpy() + 1\nx = paddle.to_tensor(table['a'])",
    "for v in features:\n    rows.append(v.item() + 1)\nx = paddle.to_tensor(rows)",
    "a = np.zeros(2, 'float32')\na[:] = features.numpy() + 1\nx = paddle.to_tensor(a)",
    "a = other * 1\na += features.numpy()\nx = paddle.to_tensor(a)",
    "a = features.numpy() + 1 if len(other) else other\nx = paddle.to_tensor(a)",
    "a = features.numpy()\nx = paddle.to_tensor(other if rows else a + 1)",
    "a = features.numpy()\ntry:\n    b = a + 1\nexcept KeyError:\n    pass\nx = wrap(b)",
    "with np.errstate(all='ignore'):\n    a = features.numpy() + 1\nx = paddle.to_tensor(a)",
    "a = other\nfor _ in range(2):\n    x = paddle.to_tensor(a)\n    a = features.numpy() + 1",
    "x = paddle.ones([2]) * (features.numpy() + 1)",
    "x = paddle.full([2], features.sum().item() + 1)",
    "x = paddle.full([2], features.sum())  # by item()",
    "x = paddle.ones([2]) * (features.sum() * 0 + 1).item()",
]

NOT_CARRIED = [
    "a = features.numpy()\nx = paddle.to_tensor(other)",
    "a = features.numpy()\na = other\nx = paddle.to_tensor(a)",
    "a, b = features.numpy(), other\nx = paddle.to_tensor(b)",
    "a, _ = read(features)\nx = wrap(a)",
    "np.sort(features.numpy())\nx = paddle.to_tensor(np.ones(2, 'float32'))",
    "box.a, box.b = features.numpy(), other\nx = paddle.to_tensor(box.b)",
    "rows.append(features.numpy())\nx = wrap(other)",
    "x = paddle.to_tensor(np.ones(features.numpy().shape, 'float32'))",
    "if features.sum().item() < 1e9:\n    x = paddle.to_tensor(other)",
    "x = (features.numpy(), paddle.to_tensor(other))[1]",
    "x = paddle.to_tensor(features.numpy().argsort()).astype('float32')",
]


def in_cell(lines):
    return f"{START}{lines}\nhead(x).backward()\n"


def in_function(lines):
    body = textwrap.indent(f"{lines}\nreturn x", "    ")
    return f"{START}def make():\n{body}\nhead(make()).backward()\n"


@pytest.mark.parametrize("place", [in_cell, in_function])
@pytest.mark.parametrize("lines", CARRIED)
def test_a_value_that_comes_back_is_laid_to_the_line_where_it_left(finding, place, lines):
    found = finding(place(lines))
    assert (found.kind, found.reached) == ("nograd", ("encoder.bias", "encoder.weight"))
    assert any(
        way in found.origin.line for way in ("numpy()", "item()", "tolist", "float(", "asarr")
    )


@pytest.mark.parametrize("place", [in_cell, in_function])
@pytest.mark.parametrize("lines", NOT_CARRIED)
def test_a_value_that_is_only_read_raises_no_alarm(diagnose, place, lines):
    assert diagnose(place(lines)).findings == ()


def test_the_same_numbers_are_recognised_by_a_way_that_the_code_does_not_show(finding):
    found = finding("""
        import queue
        encoder, head, line = paddle.nn.Linear(2, 6), paddle.nn.Linear(6, 1), queue.Queue()
        line.put(encoder(paddle.ones([2])).numpy())
        head(paddle.to_tensor(line.get())).backward()
    """)
    assert found.origin.lineno == 3


def test_a_line_that_logs_the_same_numbers_is_not_blamed(finding):
    found = finding("""
        encoder, head = paddle.nn.Linear(2, 6), paddle.nn.Linear(6, 1)
        features = encoder(paddle.ones([2]))
        logged = features.numpy()
        head(paddle.to_tensor(features.numpy())).backward()
    """)
    assert found.origin.lineno == 4


@pytest.mark.parametrize(
    ("error", "lines"),
    [
        ("online(x) - offset.item() - y", [3]),
        ("online(x) - 0.9 * offset.detach() - y", []),
    ],
)
def test_subtraction_makes_a_target_unless_an_accidental_cut_is_compared_again(
    diagnose, error, lines
):
    report = diagnose(f"""
        online, offset = paddle.nn.Linear(2, 2), paddle.to_tensor(0.5, stop_gradient=False)
        x, y = paddle.eye(2), paddle.ones([2, 2])
        ({error}).square().mean().backward()
    """)
    assert [found.origin.lineno for found in report.findings] == lines


def test_a_loss_with_no_graph_at_all_is_explained(diagnose):
    report = diagnose("""
        model = paddle.nn.Linear(2, 1)
        prediction = model(paddle.ones([2])).detach()
        F.mse_loss(prediction, paddle.ones([1])).backward()
    """)
    assert [(found.kind, found.origin.lineno) for found in report.findings] == [("nograd", 2)]
    missing = [(p.name, p.gradient) for p in report.passes[0].parameters]
    assert missing == [("model.bias", None), ("model.weight", None)]


def test_labels_that_came_through_numpy_are_still_a_target(diagnose):
    report = diagnose("""
        teacher, student = paddle.nn.Linear(2, 2), paddle.nn.Linear(2, 2)
        labels = paddle.to_tensor(F.sigmoid(teacher(paddle.eye(2))).numpy())
        weight = paddle.to_tensor([1.0, 2.0])
        F.binary_cross_entropy_with_logits(student(paddle.eye(2)), labels, weight).backward()
    """)
    assert report.findings == ()


def test_unknown_bytecode_is_not_followed_and_the_report_says_so(diagnose, monkeypatch):
    monkeypatch.setattr("sot_notebook.support.bytecode.IS_KNOWN_PYTHON", False)
    report = diagnose(in_cell(CARRIED[0]))
    assert report.findings == ()
    assert "bytecode is unknown" in report.notes[0]
