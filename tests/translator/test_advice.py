"""Hints for the built-in translator, and the reading of source behind them."""

import pytest

import sot_notebook
import sot_notebook.engine as paddle
from sot_notebook.engine.jit import to_static
from sot_notebook.engine.jit.sot import limits
from sot_notebook.trace.advice.branches import fits_where
from sot_notebook.trace.location import Location
from sot_notebook.trace.translation import Local, Value

X = paddle.ones([2])
VARIABLES = {
    "x": "Tensor(float32[2])",
    "y": "Tensor(float32[2])",
    "z": "Tensor(int64[3])",
    "n": "2",
}


@pytest.mark.parametrize(
    ("source", "fits"),
    [
        ("if c:\n    x = x / x.abs().max()\nreturn x", True),
        ("if c:\n    return paddle.tanh(x) * n\nreturn y - 1", True),
        ("elif c:\n    x += 1\nelse:\n    x = -y", True),
        ("return x if c else y", True),
        ("return x if c else z", False),
        ("return x if c else x.sum()", False),
        ("if c:\n    x = x[:1]", False),
        ("if c:\n    x = paddle.concat([x, x])", False),
        ("if c:\n    return x\nreturn self.head(x)", False),
        ("if c:\n    raise ValueError", False),
        ("if c:\n    return x", False),
        ("while c:\n    x = x / 2", False),
        ("and c):\n    x = x / 2", False),
    ],
)
def test_where_fits_only_arms_that_compute_one_shape(source, fits, tmp_path):
    path = tmp_path / "branch.py"
    path.write_text(f"def f():\n    {source.replace(chr(10), chr(10) + '    ')}\nelsewhere(\n")
    variables = [Local(name, Value(text)) for name, text in VARIABLES.items()]
    assert fits_where(Location(str(path), 2, ""), variables) is fits


def test_a_break_offers_where_only_if_it_fits():
    def run(x):
        x = x * 2 if x.sum() > 0 else x
        return x[:1] if x.sum() > 0 else x

    with sot_notebook.record() as trace:
        to_static(run)(X)
    assert [stop.hint for stop in trace.breaks] == ["paddle.where would keep one graph.", ""]


def test_a_new_size_is_one_warm_up_on_both_sides_of_a_break():
    @to_static
    def run(x):
        y = x + 1
        print(end="")
        return y * 2

    with sot_notebook.record() as trace:
        for size in (2, 3, 4):
            run(paddle.ones([size]))
    assert [(each.cause, each.recurs) for each in trace.recompiles] == [(0, False)] * 2
    assert all(each.seconds > 0 for each in (*trace.recompiles, *trace.graphs))
    assert "Warm-up only. 1 more recompile followed from it." in str(trace)


def test_a_key_that_keeps_changing_is_not_told_to_be_a_tensor(monkeypatch):
    monkeypatch.setattr(limits, "cache_entries", 3)
    run = to_static(lambda table: sum(table.values()))
    with sot_notebook.record() as trace:
        for key in range(4):
            run({key: X})
    assert trace.recompiles[0].recurs
    assert "set of keys" in trace.fallbacks[0].hint
    assert "tensor" not in str(trace)


def test_a_function_made_in_each_turn_is_named_but_not_one_model_for_each_fold():
    def fallbacks(calls):
        with sot_notebook.record() as trace:
            for _ in range(3):
                run = to_static(lambda x: x + 1)
                for _ in range(calls):
                    run(X)
        return [(stop.kind, stop.location.line, stop.count) for stop in trace.fallbacks]

    assert fallbacks(1) == [("compiled-in-loop", "run = to_static(lambda x: x + 1)", 3)]
    assert fallbacks(2) == []
