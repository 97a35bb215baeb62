"""The tensor checker, `check_numerics`, `check_layer_numerics` and operator statistics."""

import math
import re
from importlib import import_module
from pathlib import Path

import pytest

import sot_notebook.engine as paddle
from sot_notebook.engine import amp, nn
from sot_notebook.engine.amp import debugging
from sot_notebook.engine.amp.debugging import DebugMode, TensorCheckerConfig, checking, layers
from sot_notebook.engine.core import observers
from sot_notebook.trace.numerics import OperatorCount


class Root(nn.Layer):
    def forward(self, x):
        return paddle.sqrt(x)


def program():
    """Inf going forward through log, and going backward through sqrt."""
    x = paddle.to_tensor([0.0, 4.0], stop_gradient=False)
    x.detach().log()
    nn.Sequential(Root())(x).sum().backward()


def hits(config, run=program):
    debugging.enable_tensor_checker(config)
    run()
    return debugging.disable_tensor_checker().hits


def ops(**settings):
    return [hit.op for hit in hits(TensorCheckerConfig(True, DebugMode.CHECK_NAN_INF, **settings))]


@pytest.mark.paddle
@pytest.mark.parametrize("mode", ["CHECK_NAN_INF", "CHECK_ALL_FOR_OVERFLOW", "CHECK_ALL"])
@pytest.mark.parametrize("data", [[1.0, 0.0, -3.0, math.inf], [7e4, 0.0, 2.0], [0.25]])
def test_check_numerics_prints_and_returns_what_paddle_does(data, mode, capfd):
    found = []
    for module in paddle, import_module("paddle"):
        tools = import_module(f"{module.__name__}.amp.debugging")
        results = tools.check_numerics(module.to_tensor(data), "op", "v", tools.DebugMode[mode])
        found.append(([(str(t.dtype), t.tolist()) for t in results], capfd.readouterr().out))
    assert found[0] == found[1]


def test_check_numerics_aborts_by_default_and_refuses_integers():
    with pytest.raises(RuntimeError, match=r"num_nan=1, num_inf=0.*op=loss, tensor=v"):
        debugging.check_numerics(paddle.to_tensor([math.nan]), "loss", "v")
    with pytest.raises(TypeError, match="floating-point tensor, but got int64"):
        debugging.check_numerics(paddle.arange(2), "loss", "v")


def test_a_gradient_is_blamed_on_its_forward_line_and_layer(capsys):
    _, hit = hits(TensorCheckerConfig(True, DebugMode.CHECK_NAN_INF))
    assert (hit.op, hit.infs, hit.layer) == ("sqrt_grad", 1, "Sequential[0]")
    assert hit.location.line == "return paddle.sqrt(x)"
    assert re.findall(r"\[ERROR\] in \[device=cpu, op=(\w+)", capsys.readouterr().out) == [
        "log",
        "sqrt_grad",
    ]


def test_a_replayed_graph_has_the_hits_of_the_eager_program():
    model = nn.Sequential(Root())

    def found(forward):
        x = paddle.to_tensor([0.0, -1.0], stop_gradient=False)
        config = TensorCheckerConfig(True, DebugMode.CHECK_NAN_INF, checked_op_list=["sqrt"])
        return [(h.op, h.location, h.layer) for h in hits(config, lambda: forward(x).backward())]

    translated = paddle.jit.to_static(lambda x: model(x))
    assert found(translated) == found(translated) == found(model) != []


def test_the_default_mode_raises_at_the_users_line():
    with pytest.raises(RuntimeError, match=r"op=log.*line \d+: x.detach\(\).log\(\)"):
        hits(TensorCheckerConfig(True))


def test_op_lists_cover_gradients_and_stay_with_their_config():
    assert ops(checked_op_list=["sqrt"]) == ["sqrt_grad"]
    assert ops(skipped_op_list=["sqrt_grad"], output_dir="dump") == ["log"]
    debugging.set_skipped_op_list(["log"])
    assert ops() == ["sqrt_grad"]
    debugging.set_checked_op_list(["log"])
    assert ops(checked_op_list=["sqrt"]) == ["log"]
    assert ops() == ["log", "sqrt_grad"]
    assert Path("dump/worker_cpu").read_text().count("[PRECISION]") == 1


def test_debug_step_selects_a_window():
    config = TensorCheckerConfig(True, DebugMode.CHECK_NAN_INF, debug_step=[2, 4])
    assert [bool(hits(config)) for _ in range(5)] == [False, False, True, True, False]
    assert not hits(TensorCheckerConfig(False))


def test_checking_changes_no_draw_and_leaves_no_observer():
    before = list(observers.installed)
    paddle.seed(1)
    plain = paddle.rand([2]).tolist()
    paddle.seed(1)
    debugging.enable_tensor_checker(TensorCheckerConfig(True))
    debugging.enable_tensor_checker(TensorCheckerConfig(True))
    assert paddle.rand([2]).tolist() == plain
    debugging.disable_tensor_checker()
    assert observers.installed == before


def test_a_dump_grows_over_steps_and_a_new_config_starts_afresh(capsys):
    config = TensorCheckerConfig(True, DebugMode.CHECK_NAN_INF, "dump")
    hits(config), hits(config), ops(output_dir="dump")
    lines = {path.name: path.read_text().count("[PRECISION]") for path in Path("dump").iterdir()}
    assert (lines, capsys.readouterr().out) == ({"previous": 4, "worker_cpu": 2}, "")


def test_the_limit_on_hits_is_reported(monkeypatch):
    monkeypatch.setattr(checking, "KEPT_HITS", 1)
    debugging.enable_tensor_checker(TensorCheckerConfig(True, DebugMode.CHECK_NAN_INF))
    program()
    assert "the first 1 of 2 hits" in repr(debugging.disable_tensor_checker())


def test_bad_settings_name_their_cause():
    Path("taken").touch()
    with pytest.raises(ValueError, match=r"output_dir: cannot write .*taken"):
        ops(output_dir="taken")
    with pytest.raises(ValueError, match=r"debug_step must be \[start, stop\]"):
        ops(debug_step=[3, 1])


class CheckedRoot(Root):
    forward = debugging.check_layer_numerics(Root.forward)


@pytest.mark.parametrize(("value", "op"), [(math.inf, "input"), (-1.0, "sqrt"), (0.0, "sqrt_grad")])
def test_layer_checks_cover_input_forward_and_backward(value, op):
    with pytest.raises(RuntimeError, match=f"op={op},"):
        CheckedRoot()(x=paddle.to_tensor([value], stop_gradient=False)).backward()


def test_layer_checks_touch_nothing_else_and_end_with_their_graph(monkeypatch):
    monkeypatch.setattr(layers, "_backward", layers._BackwardChecker())
    before, constant = list(observers.installed), paddle.ones([1])
    root = CheckedRoot()(paddle.to_tensor(1.0, stop_gradient=False))
    program()
    assert CheckedRoot()(constant).stop_gradient and observers.installed != before
    del root
    assert observers.installed == before


def test_operators_are_counted_by_precision(capsys):
    layer, x = nn.Linear(2, 2), paddle.ones([1, 2])
    with debugging.collect_operator_stats() as stats:
        with amp.auto_cast():
            total = layer(x).sum()
        layer(x)
        total.backward(paddle.to_tensor(1))
    counts = {count.op: count for count in stats.operators}
    assert counts["matmul"] == OperatorCount("matmul", float16=1, bfloat16=0, float32=1, other=0)
    assert (counts["sum"].float32, counts["cast"].float32, counts["to_tensor"].other) == (1, 3, 1)
    assert re.search(r"matmul +1 +0 +1 +0", capsys.readouterr().out)


def test_counting_stops_at_an_error_and_restarts_from_zero(capsys):
    before, x = list(observers.installed), paddle.ones([1])
    with pytest.raises(KeyError), debugging.collect_operator_stats() as stats:
        raise KeyError(x.exp())
    debugging.enable_operator_stats_collection()
    x.exp()
    debugging.enable_operator_stats_collection()
    x.sin()
    debugging.disable_operator_stats_collection()
    table = capsys.readouterr().out
    assert [count.op for count in stats.operators] == ["exp"]
    assert "sin" in table and "exp" not in table and observers.installed == before
