"""`record`, `backward_debug`, `load` and the results that they give."""

import copy
import gc
import weakref

import pytest

import sot_notebook
import sot_notebook.engine as paddle
from sot_notebook.results import Measurements
from sot_notebook.trace.numerics import Numerics


@pytest.fixture
def trace():
    fast = paddle.jit.to_static(lambda x: x * 2 + 1)
    with sot_notebook.record() as trace:
        fast(paddle.ones([2]))
        fast(paddle.ones([2]))
    return trace


@pytest.fixture
def report():
    x = paddle.to_tensor([0.0, 4.0], stop_gradient=False)
    with sot_notebook.backward_debug() as report:
        paddle.sqrt(x).sum().backward()
    return report


@pytest.fixture(params=["trace", "report", "measurements"])
def result(request):
    if request.param == "measurements":
        return Measurements(Numerics("engine", "Python 3"))
    return request.getfixturevalue(request.param)


def test_trace_has_the_records_fields(trace):
    assert (len(trace.graphs), trace.cache_hits, trace.title) == (1, 1, "test_api.py")
    assert {"steps", "breaks", "save"} <= set(dir(trace))
    with pytest.raises(AttributeError, match=r"A Trace has no 'findings'.*graphs"):
        _ = trace.findings


def test_report_has_the_records_fields(report):
    [finding] = report.findings
    assert (finding.kind, finding.origin.line) == ("nonfinite", "paddle.sqrt(x).sum().backward()")
    assert repr(report).startswith("SqrtGradNode")


def test_saved_result_loads_the_same(result, tmp_path):
    result.save(tmp_path / "run.json")
    loaded = sot_notebook.load(tmp_path / "run.json")
    assert type(loaded) is type(result)
    assert loaded == result == copy.deepcopy(result)


def test_page_and_widget(result, tmp_path):
    result.to_html(tmp_path / "run.html")
    assert (tmp_path / "run.html").read_text(encoding="utf-8").lower().startswith("<!doctype html>")
    assert repr(result.widget(view="summary")) == repr(result)


def test_display_outside_a_notebook_is_the_text(run, ns, result):
    ns["result"] = result
    assert repr(result) in run("result").out


def test_result_is_not_ready_inside_its_block():
    with sot_notebook.record() as trace:
        assert "ready when its block ends" in repr(trace)
        with pytest.raises(RuntimeError, match="not ready until its block has ended"):
            _ = trace.steps
    assert "Nothing was translated" in repr(trace)


def test_error_passes_through_and_is_described_without_running_its_repr():
    class Awkward(Exception):
        def __repr__(self):
            raise AssertionError

        args = property(__repr__)

    error = Awkward("why", object(), 1 << 20_000)
    with pytest.raises(Awkward) as raised, sot_notebook.backward_debug() as report:
        raise error
    assert raised.value is error
    assert report.error == "Awkward('why', <object>, <int>)"


@pytest.mark.parametrize(
    ("options", "message"), [({"on": "jax"}, "on must be"), ({"max_steps": -1}, "max_steps must")]
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        sot_notebook.record(**options)


def test_results_keep_no_tensor_alive():
    x = paddle.to_tensor([0.0], stop_gradient=False)
    with sot_notebook.record() as trace, sot_notebook.backward_debug() as report:
        paddle.jit.to_static(lambda x: x.sqrt().sum())(x).backward()
    alive = weakref.ref(x)
    del x
    gc.collect()
    assert trace.graphs
    assert report.findings
    assert alive() is None
