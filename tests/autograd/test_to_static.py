"""Faults inside Paddle's `to_static`: lines in its programs, and frames around its breaks."""

import gc
import weakref
from functools import partial
from importlib import import_module

import pytest

import sot_notebook
from tests.adapters.frameworks import Framework

pytestmark = [pytest.mark.paddle, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(autouse=True)
def paddle():
    with Framework("paddle").compiling() as compiler:
        yield compiler.module


def to_static(function, **options):
    return import_module("paddle").jit.to_static(function, backend=None, **options)


def weights(paddle):
    return paddle.to_tensor([0.0, 1.0], stop_gradient=False)


def diagnosed(function, *args):
    with sot_notebook.backward_debug(on="paddle") as report:
        function(*args).sum().backward()
    return report


def users_frames(finding):
    """From the compiled function inwards."""
    frames = [(it.function, it.line) for it in finding.stack if not it.library]
    return frames[frames.index(("diagnosed", "function(*args).sum().backward()")) + 1 :]


def model_with(paddle, phase):
    class Odd(paddle.nn.Layer):
        def forward(self, x):
            if phase == "forward":
                return x.log()[:, 1:]
            return paddle.sqrt(x * x)[:, 1:]

    class Net(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            nn = paddle.nn
            self.blocks = nn.LayerList([nn.Linear(3, 3), nn.BatchNorm1D(3), nn.Dropout(), Odd()])

        def forward(self, x):
            for block in self.blocks:
                x = block(x)
            return x

    paddle.seed(0)
    return Net()


def state_of(paddle, model):
    tensors = [*model.state_dict().values(), paddle.rand([2])]
    tensors += (it.grad for it in model.parameters() if it.grad is not None)
    return [tensor.numpy().tobytes() for tensor in tensors]


@pytest.mark.parametrize("phase", ["forward", "derivative"])
@pytest.mark.parametrize("full_graph", [False, True])
def test_the_verdict_is_that_of_the_uncompiled_model_and_no_bit_changes(paddle, full_graph, phase):
    def prepared(wrap):
        model, x = wrap(model_with(paddle, phase)), paddle.randn([4, 3])
        if full_graph:
            model(x)
        return model, x

    compiled = partial(to_static, full_graph=full_graph)
    [uncompiled] = diagnosed(*prepared(lambda model: model)).findings
    plain, x = prepared(compiled)
    plain(x).sum().backward()
    expected = state_of(paddle, plain)
    model, x = prepared(compiled)
    report = diagnosed(model, x)
    assert state_of(paddle, model) == expected

    [finding], [note] = report.findings, report.notes
    assert (finding.origin.line, finding.phase) == (uncompiled.origin.line, phase)
    assert " in " in finding.node and "running its graph again" in note
    assert finding.message.replace(finding.node, uncompiled.node) == uncompiled.message
    assert finding.hint == uncompiled.hint
    if not full_graph:
        assert (users_frames(finding), finding.layer) == (users_frames(uncompiled), "Net.blocks[3]")


def root_after_breaks(x):
    y = x * 2
    if y.sum() > -1:
        y = y * 3
    print(end="")
    y = y * 1
    print(end="")
    root = y**0.5
    return root * 1


def caller_of_breaks(x):
    doubled = x * 2
    root = root_after_breaks(doubled)
    return root + 1


@pytest.mark.parametrize(("smallest", "is_warm"), [(0, False), (3, False), (99, False), (99, True)])
def test_a_function_that_breaks_is_one_frame_at_its_true_line(paddle, smallest, is_warm):
    fast = to_static(caller_of_breaks)
    with paddle.jit.sot.utils.min_graph_size_guard(smallest):
        if is_warm:
            fast(weights(paddle))
        [finding] = diagnosed(fast, weights(paddle)).findings
    assert users_frames(finding) == [
        ("caller_of_breaks", "root = root_after_breaks(doubled)"),
        ("root_after_breaks", "root = y**0.5"),
    ]


def root_in_a_branch_and_a_loop(x):
    scale = x.detach().sum()
    while scale > 0.3:
        scale = scale / 2
    if x.sum() > 0:
        x = (x * scale).sqrt() + 1
    return x


def test_a_whole_program_is_followed_through_its_branches_and_loops(paddle):
    fast = to_static(root_in_a_branch_and_a_loop, full_graph=True)
    [finding] = diagnosed(fast, weights(paddle)).findings
    assert users_frames(finding) == [("root_in_a_branch_and_a_loop", "x = (x * scale).sqrt() + 1")]


def root(x):
    return (x * 2).sqrt() + 1


def root_of_mode(x):
    return (x * x.detach().mode()[0]).sqrt()


def assert_stops_at_the_call(report):
    [finding], [note] = report.findings, report.notes
    assert "hides its ops, so a verdict stops at that call" in note
    assert finding.origin.function not in ("root", "root_of_mode")


def test_an_op_that_is_not_listed_is_not_run_again(paddle):
    fast = to_static(root_of_mode, full_graph=True)
    assert_stops_at_the_call(diagnosed(fast, weights(paddle)))


def test_a_graph_from_before_the_run_gives_its_op_but_no_line(paddle):
    fast = to_static(root)
    fast(weights(paddle))
    report = diagnosed(fast, weights(paddle))
    [finding], [found, stops] = report.findings, report.notes
    assert finding.node.startswith("SqrtGradNode in ") and users_frames(finding) == []
    assert found.startswith("The op inside") and "stops at that call" in stops


def test_a_program_whose_input_has_changed_is_not_believed(paddle):
    def overwriting(x):
        x = x * 1
        result = to_static(root)(x)
        x.detach().scale_(9)
        return result

    assert_stops_at_the_call(diagnosed(overwriting, weights(paddle)))


def test_looking_inside_adds_nothing_to_a_compile_report(paddle):
    fast = to_static(root)
    with sot_notebook.record(on="paddle") as trace:
        [finding] = diagnosed(fast, weights(paddle)).findings
    assert finding.origin.function == "root"
    assert (len(trace.graphs), trace.fallbacks, trace.notes) == (1, (), ())


@pytest.mark.parametrize("runs_backward", [True, False])
def test_a_call_is_not_kept_past_its_pass(paddle, runs_backward):
    from sot_notebook.producers.paddle.backward.rerun import ProgramCall

    with sot_notebook.backward_debug(on="paddle"):
        loss = to_static(root)(weights(paddle) + 1).sum()
        [call] = [weakref.ref(it) for it in gc.get_objects() if type(it) is ProgramCall]
        if runs_backward:
            loss.backward()
        else:
            del loss
        assert call() is None or not call()._inputs


def test_a_program_is_followed_through_a_recurrent_layer(paddle):
    layer = paddle.nn.LSTM(2, 2)
    fast = to_static(lambda x: root(layer(x)[0] * 0))
    [finding] = diagnosed(fast, paddle.ones([1, 3, 2])).findings
    assert finding.origin.function == "root"


def product(x, other):
    return x @ other


def misfit(x, other):
    doubled = x * 2
    return product(doubled, other.reshape([1, 1]).astype("float32"))


def out_of_range(x, other):
    doubled = x * 2
    return doubled.gather(other)


@pytest.mark.parametrize("full_graph", [False, True])
@pytest.mark.parametrize(
    ("function", "line", "op"),
    [
        (misfit, "return x @ other", "matmul"),
        (out_of_range, "return doubled.gather(other)", "gather"),
    ],
)
def test_an_op_that_raises_is_named_at_its_line(paddle, function, line, op, full_graph):
    fast = to_static(function, full_graph=full_graph)
    with (
        pytest.raises(Exception, match=r"\(at "),
        sot_notebook.backward_debug(on="paddle") as report,
    ):
        fast(paddle.ones([2, 4]), paddle.to_tensor([7]))
    [finding] = report.findings
    assert (finding.kind, finding.phase, finding.origin.line) == ("raises", "forward", line)
    assert f"A call of {op} raised" in finding.message
