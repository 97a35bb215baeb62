"""The same program gives checks the same facts on the engine, Paddle and PyTorch."""

import pytest

from sot_notebook.diagnosis.check import Check, line_of
from sot_notebook.diagnosis.checks import CHECKS
from tests.autograd.cells import PRODUCER_PARAMS, Cell

START = "x = paddle.to_tensor([0.0, 4.0], stop_gradient=False)\ny = x * 1.0\n"
TRAINING = """
    model = nn.Linear(2, 1)
    optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())
"""


@pytest.fixture
def heard(producer):
    """Runs a cell, and gives what `fact` made of each event that `method` was sent."""

    def run(source, method, fact):
        facts = []

        def listen(self, event):
            facts.append(fact(event, self))

        CHECKS.append(type("Listener", (Check,), {method: listen, "verdicts": lambda self: ()}))
        try:
            Cell(producer, source).diagnose()
        finally:
            CHECKS.pop()
        return facts

    return run


@pytest.mark.parametrize(
    ("expression", "name", "role"),
    [
        ("y + x", "add", "additive"),
        ("y - x", "subtract", "additive"),
        ("paddle.subtract(y, x)", "subtract", "additive"),
        ("y * x", "multiply", "scaling"),
        ("y / x", "divide", "elementwise"),
        ("y.divide(x)", "divide", "elementwise"),
        ("y ** x", "pow", "magnitude"),
        ("y[None] @ x[:, None]", "matmul", "product"),
        ("paddle.log(y)", "log", "logarithm"),
        ("y.clip(1.0, 2.0)", "clip", "elementwise"),
        ("y.reshape([2, 1])", "reshape", "view"),
        ("paddle.concat([y, x])", "concat", "linear"),
        ("y.floor()", "floor", "rounding"),
        ("F.softmax(y)", "softmax", "softmax"),
        ("paddle.where(y > x, y, x)", "where", "choice"),
        ('y.astype("float64")', "cast", "linear"),
    ],
)
def test_an_op_has_one_name_its_role_and_its_line(heard, expression, name, role):
    def fact(event, check):
        return (
            event.op,
            line_of(event.stack).lineno,
            event.nodes[:1],
            check.reader.node(*event.outputs),
        )

    op, lineno, nodes, of_output = heard(START + expression, "op_ran", fact)[-1]
    assert (op.name, lineno) == (name, 3)
    assert role in op.roles
    assert [*nodes] == [of_output]


@pytest.mark.parametrize(
    "name", ["divide", "__truediv__", "div_", "DivBackward0", "DivideGradNode"]
)
@pytest.mark.torch
def test_each_spelling_of_an_op_is_understood(name):
    from sot_notebook.producers.torch.backward.reader import OPS

    assert OPS.kind(name).name == "divide"


def test_a_loss_function_is_known_whether_it_is_one_op_or_several(heard):
    def is_in_loss(event, check):
        return any(
            "loss" in op.roles for op in (event.op, *check.reader.ops.enclosing(event.stack))
        )

    source = "def my_loss(a):\n    return a * a\n" + START
    assert not any(heard(source + "my_loss(y)", "op_ran", is_in_loss))
    assert heard(source + "F.mse_loss(y, x)", "op_ran", is_in_loss)[-1]


@pytest.mark.parametrize(
    ("expression", "how", "has_result"),
    [
        ("y.detach()", "detach", True),
        ("y.data", "detach", True),
        ("y.sum().item()", "item", False),
        ("float(y.sum())", "item", False),
        ("y.numpy()", "numpy", False),
        ("paddle.to_tensor(y)", "copy", True),
        ("nn.Parameter(y)", "copy", True),
    ],
)
def test_each_way_out_of_the_graph(heard, expression, how, has_result):
    def fact(event, check):
        return event.how, event.result is not None, line_of(event.stack).lineno

    assert heard(START + expression, "graph_cut", fact)[-1] == (how, has_result, 3)


def test_an_op_says_where_gradients_were_switched_off(heard):
    def fact(event, check):
        return event.no_grad_at and line_of(event.no_grad_at).lineno, len(event.nodes)

    source = START + "with paddle.no_grad():\n    y.exp()\ny.exp()"
    assert heard(source, "op_ran", fact)[-2:] == [(3, 0), (None, 1)]


def test_a_node_has_its_layer_even_if_no_layer_holds_that(heard):
    source = """
        class Net(nn.Layer):
            def __init__(self):
                super().__init__()
                self.blocks = nn.LayerList([nn.Tanh()])

            def forward(self, x):
                return nn.Sigmoid()(self.blocks[0](x))

        net, x = Net(), paddle.to_tensor([1.0], stop_gradient=False)
        net.blocks[0](x), net(x)
    """
    layers = heard(source, "op_ran", lambda event, _: [node.layer for node in event.nodes])
    assert [*filter(None, layers)] == [["Tanh"], ["Net.blocks[0]"], ["Net > Sigmoid"]]


def test_a_finished_pass_has_each_parameter_s_gradient_under_its_name(heard):
    def fact(event, check):
        gradients = event.backward.gradients.items()
        return {check.names.of(node): it.norm for node, it in gradients if node.parameter}

    source = TRAINING + "    (model(paddle.to_tensor([[3.0, 4.0]])) * 2).sum().backward()"
    assert heard(source, "backward_finished", fact) == [
        pytest.approx({"model.weight": 10, "model.bias": 2})
    ]


def test_a_step_lists_what_the_optimizer_holds_with_or_without_a_gradient(heard):
    def fact(event, check):
        missing = [gradient is None for gradient in event.gradients]
        return len(event.parameters), missing, line_of(event.stack).line

    source = TRAINING + "    model.bias.sum().backward()\n    optimizer.step()"
    assert heard(source, "optimizer_stepped", fact) == [(2, [True, False], "optimizer.step()")]


# Paddle switches its scaler off on a CPU.
@pytest.mark.parametrize("producer", [PRODUCER_PARAMS[0], PRODUCER_PARAMS[2]])
def test_a_loss_scaler_reports_its_loss_and_each_decision(heard):
    source = f"""{TRAINING}
    scaler = paddle.amp.GradScaler(init_loss_scaling=4.0, incr_ratio=2.0)
    for divisor in (1.0, 0.0):
        scaler.scale(model.bias.sum() / divisor).backward()
        scaler.step(optimizer)
        scaler.update()
    """
    decisions = heard(source, "scaler_decided", lambda it, _: (len(it.parameters), it.skipped))
    assert decisions == [(2, False), (2, True)]
    assert heard(source, "loss_scaled", lambda it, check: bool(check.reader.node(it.scaled))) == [
        True,
        True,
    ]


def test_a_write_to_a_parameter_is_reported_on_the_parameter(heard):
    def fact(event, check):
        node = check.reader.node(event.target)
        return bool(node and node.parameter), check.reader.array(event.target).tolist()

    source = START + "with paddle.no_grad():\n    x.add_(y)"
    assert heard(source, "tensor_written", fact)[-1] == (True, [0, 8])


def test_only_a_bad_gradient_is_announced_and_a_hook_may_repair_it(heard):
    source = START + "y.register_hook(lambda g: g.clip(0.0, 1.0))\npaddle.sqrt(y).sum().backward()"
    sent = heard(source, "nonfinite_sent", lambda event, _: event.node.op.name)
    received = heard(source, "nonfinite_received", lambda it, _: line_of(it.port[0].stack).lineno)
    assert (sent, received) == (["sqrt"], [2])
    assert heard(source, "gradient_hooked", lambda event, _: event.is_finite) == [True]


def test_a_failure_names_its_node_and_the_user_s_exception(heard):
    def fact(event, check):
        failure = event.backward.failure
        return line_of(failure.node.stack).lineno, failure.phase, failure.error

    source = START + "y.register_hook(lambda g: {}['k'])\ny.sum().backward()"
    assert heard(source, "backward_finished", fact) == [(2, "hook", "KeyError('k')")]


def test_each_gradient_is_received_before_its_hook_runs(heard):
    source = START + "y.register_hook(lambda g: g * 10)\n(y * 3).sum().backward()"
    received = heard(source, "gradient_received", lambda e, c: c.reader.array(e.gradient).tolist())
    assert received == [1.0, [1.0, 1.0], [3.0, 3.0], [30.0, 30.0]]


def test_parameters_are_reported_once_they_have_their_new_values(heard):
    source = TRAINING + "    model(paddle.ones([1, 2])).sum().backward()\n    optimizer.step()"

    def bias(event, check):
        return check.reader.array(event.parameters[1]).item()

    (after,) = heard(source, "parameters_updated", bias)
    (later,) = heard(source.replace("SGD(0.1", "SGD(0.3"), "parameters_updated", bias)
    assert later - after == pytest.approx(-0.2)
