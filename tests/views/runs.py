"""Real runs for the tests of views. Each holds SECRET, which is on no source line of theirs."""

import sot_notebook
import sot_notebook.engine as paddle
from sot_notebook.engine import nn
from sot_notebook.engine.amp import debugging

SECRET = "hunter2"


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 2)

    def forward(self, x):
        return x + paddle.tanh(self.linear(x))


class Net(nn.Layer):
    def __init__(self, depth):
        super().__init__()
        self.blocks = nn.LayerList([Block() for _ in range(depth)])

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


def translation(first=SECRET):
    """A caught exception, a call into a layer, a break and a recompile."""
    block, scales = Block(), {"warm": 2.0}

    @paddle.jit.to_static
    def gate(x, mode):
        try:
            scale = scales[mode]
        except KeyError:
            scale = 1.0
        h = block(x) * scale
        if h.sum() > 0:
            return h + 1
        return h - 1

    with sot_notebook.record() as trace:
        for mode in (first, first, "warm"):
            gate(paddle.ones([2]), mode)
    return trace._run


def diagnosis(message=SECRET, depth=2):
    """A pass that is healthy, then one whose hook raises."""
    paddle.seed(0)
    net = Net(depth)

    def refuse(gradient):
        raise ValueError(message)

    with sot_notebook.backward_debug() as report:
        net(paddle.ones([2])).sum().backward()
        hidden = net(paddle.ones([2])) * 3
        hidden.register_hook(refuse)
        try:
            hidden.sum().backward()
        except ValueError as error:
            assert error.args == (message,)
    return report._run


def comparison(folder):
    """exp overflows in float16."""
    for dtype in ("float32", "float16"):
        mode = debugging.DebugMode.CHECK_ALL
        debugging.enable_tensor_checker(debugging.TensorCheckerConfig(True, mode, folder / dtype))
        x = paddle.full([2], 6.0, dtype) * 2
        (paddle.exp(x) + 1).sum()
        debugging.disable_tensor_checker()
    dumps = folder / "float32", folder / "float16"
    return debugging.compare_accuracy(*dumps, folder / "comparison.xlsx")._run
