"""Each op that may be run again from one of Paddle's static programs gives the program's result."""

import contextlib
from importlib import import_module

import pytest

from sot_notebook.diagnosis.checks.nonfinite import NonFiniteValues
from sot_notebook.producers.autograd.reader import CallSite
from tests.engine import op_table
from tests.nn import functional_table, test_layers
from tests.nn.test_functional import runnable

pytestmark = [pytest.mark.paddle, pytest.mark.filterwarnings("ignore")]

MORE_ROWS = [
    "P.lgamma(positive), P.digamma(positive), P.erfinv(unit)",
    "P.linalg.cholesky(m @ m.T + P.eye(3)), P.linalg.eigh(m @ m.T), P.linalg.svd(m)",
    "P.linalg.inv(m), P.linalg.det(m), P.linalg.slogdet(m), P.linalg.solve(m, m)",
    "x[:, ::2], P.shape(x), P.empty([0]), P.increment(P.zeros([1]))",
    "P.nn.functional.instance_norm(cube), P.nn.functional.batch_norm(x, v * 0, v * v, v, w)",
]
# Among the other rows a program gives these other results, as when it reorders random draws.
ALONE = [
    *("P.rand([2])", "P.randn([2])", "P.randint(0, 5, [2])", "P.randperm(4)", "P.assign(j, i)"),
    *("P.bernoulli(unit)", "P.multinomial(unit)"),
    *("P.nn.functional.dropout(x)", "P.nn.functional.gumbel_softmax(x)"),
    "P.nn.functional.binary_cross_entropy_with_logits(x, unit, pos_weight=v * v)",
]
LEFT_OUT = "unique", "bincount", "accuracy", "empty", "soft_label", "with_logits", *ALONE


def outputs_of(paddle, rows, tensors):
    """Those of each row that a program can hold."""
    for row in rows:
        statements, _, expression = row.rpartition("; ")
        scope = {"P": paddle, **tensors}
        with contextlib.suppress(AttributeError, TypeError, ValueError, AssertionError):
            exec(statements, scope)
            yield from test_layers.flattened(eval(expression, scope))


def repeated_ops(table, rows):
    from sot_notebook.producers.paddle.backward.program_ops import all_ops, listed_name
    from sot_notebook.producers.paddle.backward.rerun import ProgramCall

    paddle = import_module("paddle")
    floats, others = op_table.FLOATS | table.FLOATS, op_table.OTHERS | table.OTHERS
    arrays = {name: value.astype("float32") for name, value in floats.items()} | others
    tensors = [paddle.to_tensor(array) for array in arrays.values()]

    @paddle.jit.not_to_static
    def every_row(given):
        outputs = outputs_of(paddle, rows, dict(zip(arrays, given, strict=True)))
        return [paddle.assign(it) for it in outputs if isinstance(it, paddle.pir.Value)]

    fast = paddle.jit.to_static(every_row, full_graph=True, backend=None)
    program, runner = fast.get_concrete_program(tensors)
    runner.training = False
    call = ProgramCall(runner, None, CallSite([]), tensors)
    copies = [tensor.clone() for tensor in tensors]  # Some rows write to them.
    call.finished(list({id(each): each for each in runner([copies])}.values()))
    assert call.repeat(NonFiniteValues, backward=False)
    return set(map(listed_name, all_ops(program.main_program.global_block())))


def test_every_listed_op_is_run_again():
    from sot_notebook.producers.paddle.backward.program_signatures import SETTINGS

    ran = repeated_ops(op_table, MORE_ROWS)
    for row in ALONE:
        ran |= repeated_ops(op_table, [row])
    functions = [*map(runnable, functional_table.ROWS)]
    for table, rows in (op_table, op_table.ROWS), (functional_table, functions):
        ran |= repeated_ops(table, [row for row in rows if not any(it in row for it in LEFT_OUT)])
    assert SETTINGS.keys() - ran == {"rnn"}  # test_to_static.py runs that one.
