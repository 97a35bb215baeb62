"""`compare_accuracy`: its verdicts, its workbook, and the dumps that it reads."""

import re
import subprocess
import sys
import zipfile
from importlib import import_module
from pathlib import Path

import pytest

import sot_notebook
import sot_notebook.engine as paddle
import sot_notebook.engine.nn.functional as F
from sot_notebook.engine import amp
from sot_notebook.engine.amp import debugging
from sot_notebook.engine.amp.debugging import DebugMode, TensorCheckerConfig, workbook
from tests.nn.models import lstm_tagger, residual_cnn, small_gpt


def dump(folder, run):
    debugging.enable_tensor_checker(TensorCheckerConfig(True, DebugMode.CHECK_ALL, folder))
    run()
    debugging.disable_tensor_checker()


def compare(program, loss_scale=1, dtype="float16", setup=lambda: ()):
    """Runs `program`, which returns a loss, forward and backward in both precisions."""

    def run(low, made):
        with amp.auto_cast(low, dtype=dtype):
            loss = program(*made)
        amp.GradScaler(low, loss_scale).scale(loss).backward()

    for folder, low in ("high", False), ("low", True):
        paddle.seed(0)
        made = setup()
        dump(folder, lambda: run(low, made))  # noqa: B023
    return debugging.compare_accuracy("high", "low", "out.xlsx", loss_scale)


def parting(result):
    row = result.comparison[result.parts_at]
    return row.verdict, row.low.location.line


def leaf(value):
    return paddle.to_tensor([[value]], stop_gradient=False)


def sheet(number=1):
    with zipfile.ZipFile("out.xlsx") as book:
        return [
            book.read(f"xl/{n}.xml").decode()
            for n in (f"worksheets/sheet{number}", "sharedStrings")
        ]


def overflowing():
    x = leaf(20.0)
    square = x @ x
    fourth = square @ square
    return fourth.log().sum()


def test_an_overflow_is_named_with_its_line_and_its_float32_value():
    result = compare(overflowing)
    assert parting(result) == (
        "matmul overflows float16: the reference run reaches 1.6e+05, and float16 ends at 65504.",
        "fourth = square @ square",
    )
    assert "fourth = square @ square" in repr(result)
    result.save("run.json")
    assert repr(sot_notebook.load("run.json")) == repr(result)
    assert compare(overflowing, dtype="bfloat16").parts_at is None


def test_an_overflow_in_a_cast_is_blamed_on_the_cast():
    verdict, _ = parting(compare(lambda: (leaf(1e5) @ leaf(1e-3)).sum()))
    assert verdict.startswith("cast gives 1 Inf")


def test_a_vanishing_gradient_is_found_and_a_loss_scale_cures_it():
    def faint():
        product = leaf(2.0) @ leaf(3.0)
        return product.sum() * 1e-9

    verdict, line = parting(compare(faint))
    assert verdict.startswith("matmul_grad gives zero for 1 of 1 values")
    assert line == "product = leaf(2.0) @ leaf(3.0)"
    assert compare(faint, loss_scale=2**15).parts_at is None


def test_lost_digits_are_found():
    verdict, _ = parting(compare(lambda: (leaf(258.9) @ leaf(1.0) - 256).sum(), dtype="bfloat16"))
    assert verdict == "scale spans 2 to 2, against 2.9 to 2.9 in the reference run."


def test_a_deliberate_mask_is_no_parting():
    def attention(mask):
        x = paddle.randn([1, 3, 1, 4])
        x.stop_gradient = False
        return F.scaled_dot_product_attention(x, x, x, mask).sum()

    result = compare(attention, setup=lambda: [paddle.triu(paddle.full([3, 3], -paddle.inf), 1)])
    assert any(row.low and row.low.infs for row in result.comparison) and result.parts_at is None


@pytest.mark.parametrize("build", [residual_cnn, small_gpt, lstm_tagger])
def test_healthy_models_agree_op_for_op(build):
    def setup():
        model, _, batches = build(paddle)
        return model, *map(paddle.to_tensor, batches[0])

    result = compare(lambda model, *batch: model(*batch), 1024, setup=setup)
    assert (result.parts_at, result.notes) == (None, ())


def test_runs_fall_back_in_step_after_ops_that_one_lacks():
    def steps(updated):
        for step in range(3):
            x = paddle.full([2], step).exp().sin()
            if step in updated:
                x.cos().tanh().abs()

    dump("high", lambda: steps({0, 1, 2}))
    dump("low", lambda: steps({2}))
    result = debugging.compare_accuracy("high", "low", "out.xlsx")
    assert result.parts_at is None and result.notes[0].endswith(": 6.")


def test_text_in_the_workbook_is_never_a_formula_or_a_link():
    def run():
        debugging.check_numerics(paddle.ones([1]), "=1+1", "https://a.example", DebugMode.CHECK_ALL)

    dump("high", run), dump("low", run)
    debugging.compare_accuracy("high", "low", "out.xlsx")
    cells, strings = sheet()
    assert "<t>=1+1</t>" in strings and "<f>" not in cells and "hyperlink" not in cells
    assert len(re.findall(r'<c r="[A-Z]+2"', cells)) == 21


def test_rows_beyond_a_sheet_go_on_the_next(monkeypatch):
    monkeypatch.setattr(workbook, "_ROWS_PER_SHEET", 12)
    count = len(compare(overflowing).comparison)
    assert [sheet(number)[0].count("<row ") - 1 for number in (1, 2)] == [12, count - 12]


def test_bad_dumps_name_their_cause():
    def refused(message, other="low"):
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            debugging.compare_accuracy("high", other, "out.xlsx")

    dump("high", overflowing), dump("low", lambda: None)
    refused("absent is not a folder", "absent")
    refused("no file in it is named worker_", ".")
    refused(r"no \[PRECISION\] lines")
    dump("low", lambda: paddle.ones([5]))
    refused("no op in common")
    path = Path("low/worker_cpu")
    path.write_text(path.read_text()[:-3])
    refused("worker_cpu line 2 is cut short")
    assert not Path("out.xlsx").exists()


MLP = """
x = paddle.to_tensor([[1.0, -2.0]])
w = paddle.to_tensor([[3.0, 1.0], [0.5, 2.0]], stop_gradient=False)
config = debugging.TensorCheckerConfig(True, debugging.DebugMode.CHECK_ALL, folder)
debugging.enable_tensor_checker(config)
paddle.nn.functional.relu(paddle.matmul(x, w)).exp().mean().backward()
debugging.disable_tensor_checker()
"""


@pytest.mark.paddle
def test_dumps_cross_between_real_paddle_and_the_engine():
    # In a process of its own: Paddle's checker reseeds NumPy and never forgets its folder.
    prelude = "import paddle; from paddle.amp import debugging; folder = 'real'"
    subprocess.run([sys.executable, "-c", prelude + MLP], check=True, capture_output=True)
    exec(MLP, {"paddle": paddle, "debugging": debugging, "folder": "ours"})
    result = debugging.compare_accuracy("real", "ours", "out.xlsx")
    paired = [row.low.op for row in result.comparison if row.reference and row.low]
    assert (len(paired), paired[-1], result.parts_at) == (8, "matmul_grad", None)

    import_module("paddle.amp.debugging").compare_accuracy("real", "ours", "out.xlsx")
    assert "<t>matmul_grad</t>" in sheet()[1]
