"""The same verdicts when the forward pass is translated: while recording, and from the cache."""

import pytest

from sot_notebook.engine import translator
from sot_notebook.trace.log import TranslationLog
from tests.diagnosis.test_cases import each_case, parse, verdicts


@pytest.fixture(autouse=True)
def fresh_cache():
    yield
    translator.forget()


def story(report):
    """All that the findings tell the user, down to the sub-expression of each frame."""
    return [(found.message, found.stack, found.layer, found.reached) for found in report.findings]


@each_case
def test_a_translated_cell_gets_the_same_findings(cell, path):
    source, expected = parse(path)
    run, log = cell(source), TranslationLog("engine", max_steps=0)
    eager = run.diagnose()
    with translator.observing(log):
        recorded, replayed = run.diagnose(translator.run_code), run.diagnose(translator.run_code)
    assert verdicts(recorded) == verdicts(replayed) == expected
    assert story(recorded) == story(replayed) == story(eager)
    translation = log.finish()
    assert translation.graphs
    # A class that is defined again fails the guards of the first run.
    assert translation.cache_hits or "class " in source


def test_a_cached_to_static_function_is_blamed_by_its_source_op(diagnose):
    report = diagnose("""
        class Spread(paddle.nn.Layer):
            def forward(self, x):
                return 2 * paddle.sqrt(x * x)

        fast = paddle.jit.to_static(paddle.nn.Sequential(Spread()))
        for value in (2.0, 1.0, 0.0):
            x = paddle.to_tensor([value], stop_gradient=False)
            fast(x).backward()
    """)
    (found,) = report.findings
    assert (found.node, found.layer, found.pass_number) == ("SqrtGradNode", "Sequential[0]", 3)
    assert [line.lineno for line in found.stack] == [8, 3]


def test_a_cut_inside_a_cached_function_is_found(diagnose):
    report = diagnose("""
        encoder, head = paddle.nn.Linear(2, 2), paddle.nn.Linear(2, 1)

        @paddle.jit.to_static
        def predict(x):
            with paddle.no_grad():
                features = encoder(x)
            return head(features)

        predict(paddle.ones([2]))
        predict(paddle.ones([2])).backward()
    """)
    assert verdicts(report) == [("nograd", 6, None)]
