"""Generated programs give CPython's results, effects and gradients, on replay too."""

import os
import sys
import warnings

from hypothesis import HealthCheck, given, seed, settings

import sot_notebook
import sot_notebook.engine as paddle
from tests.translator.generated import Box, calls, define, programs, seen
from tests.translator.programs import comparable


def history(function, arguments):
    """All that can be seen after each call. State is carried from one call to the next."""
    paddle.seed(0)
    table, box, total, observed = {}, Box(), paddle.zeros([1]), []
    for values, n, flag, aliased in arguments * 2:
        x, w = (paddle.to_tensor(each, stop_gradient=False) for each in (values, [0.5, -2.0]))
        log = []
        try:
            result = function(x, n, flag, log, table, table if aliased else {}, box, w, total)
        except Exception as error:
            result = seen(error)
        else:
            if not result[0].stop_gradient:
                result[0].sum().backward(retain_graph=True)
        state = log, table, vars(box), total, x.grad, w.grad, paddle.is_grad_enabled()
        observed.append(comparable((result, state)))
    return observed


@seed(sys.version_info.minor)  # Each supported Python tries other programs.
@settings(
    max_examples=int(os.environ.get("SOT_NOTEBOOK_EXAMPLES", "50")),
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(programs, calls)
def test_generated_programs_match_cpython(source, arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SyntaxWarning)
        function = define(source)
    expected = history(function, arguments)
    with sot_notebook.record(max_steps=100) as trace:
        assert history(paddle.jit.to_static(function), arguments) == expected
    assert trace.steps
    assert {stop.kind for stop in trace.fallbacks} <= {"cache-limit"}
