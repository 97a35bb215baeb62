"""Compares the GPU with the CPU. `benchmarks.gpu` calls these too, so they need no pytest."""

import copy
import re

import numpy as np

import sot_notebook.engine as paddle
from sot_notebook.engine import nn
from sot_notebook.engine.core.observers import Observer, observing
from sot_notebook.engine.core.tensor import wrap
from sot_notebook.engine.ops.dtypes import as_dtype
from sot_notebook.engine.ops.table import OPS, QUIET
from tests.cuda import cases
from tests.cuda.cases import case, sample, uploaded
from tests.engine import op_table
from tests.nn import functional_table

TOLERANCES = {"float64": 1e-12, "float32": 2e-5, "float16": 2e-3, "bfloat16": 2e-2}
LARGE = [
    ("add", [(1031, 1, 3), (521, 1)], {}),
    ("sum", [(1_300_021,)], {"axes": (0,), "keepdim": False}),
    ("sum", [(70_001, 7)], {"axes": (0,), "keepdim": False}),
    ("max", [(70_001, 7)], {"axes": (1,), "keepdim": False}),
    ("matmul", [(3, 131, 257), (257, 193)], {"transpose_x": False, "transpose_y": False}),
    ("matmul", [(70_001, 2, 3), (2, 3)], {"transpose_x": False, "transpose_y": True}),
    ("cumsum", [(3, 70_001)], {"axis": 1}),
    ("argsort", [(3, 70_001)], {"axis": 1, "descending": True}),
    ("nonzero", [(1031, 1033)], {}),
]
FLOATS = op_table.FLOATS | functional_table.FLOATS
OTHERS = op_table.OTHERS | functional_table.OTHERS
LAYER_ROWS = functional_table.ROWS + functional_table.WITHOUT_A_CPU_KERNEL_IN_PADDLE
# As in Paddle, a shape is kept on the host.
ROWS = [row for row in op_table.ROWS + LAYER_ROWS if not re.search(r"cpu\(|P\.shape|numel", row)]


def on_cpu(case):
    return OPS[case.op](*map(wrap, case.arrays), **case.attrs).numpy()


def on_gpu(backend, case):
    arrays = list(map(uploaded, case.arrays))
    result = QUIET.copy().run(backend.run, OPS[case.op], arrays, case.attrs)
    return result if case.op == "memcpy_d2h" else backend.download(result)


def assert_same(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if tolerance := TOLERANCES.get(found.dtype.name):
        np.testing.assert_allclose(
            found.astype(float), expected.astype(float), tolerance, tolerance
        )
    else:
        np.testing.assert_array_equal(found, expected)


def check_case(backend, case):
    assert_same(on_gpu(backend, case), on_cpu(case))


def check_elementwise(backend, op):
    for dtype in map(as_dtype, cases.DTYPES):
        if cases.accepts(op, dtype):
            x = np.array(cases.EDGES if dtype.is_floating else [0, 1, -7, 100, 3]).astype(
                dtype.numpy
            )
            y = (
                np.roll(x, 3)
                if dtype.is_floating
                else np.array([1, 2, 3, 2, 3]).astype(dtype.numpy)
            )
            arrays = [y > 0, x, y] if op.name == "where" else [x, y][: len(op.inputs)]
            call = case(op.name, *arrays, **cases.attributes(op))
            assert_same(on_gpu(backend, call), on_cpu(call))


def check_large(backend, call):
    op, shapes, attrs = call
    # Small whole numbers, whose sums are exact in any order.
    call = case(op, *(sample(*shape, dtype="int8").astype("float32") for shape in shapes), **attrs)
    np.testing.assert_array_equal(on_gpu(backend, call), on_cpu(call))


class HostOps(Observer):
    """Those that gave more than a lone number on the host."""

    sees_derivatives = True

    def __init__(self):
        self.names = []

    def op(self, op, inputs, attrs, output, node):
        if output.place.is_cpu_place() and output.ndim:
            self.names.append(op.name)


def evaluate(row, place):
    """The outputs, then the gradients. Only a row that makes tensors itself changes the default."""
    used = set(re.findall(r"(?<![\w.])\w+", row))
    leaves = {
        name: paddle.to_tensor(FLOATS[name], "float32", place, stop_gradient=False)
        for name in sorted(used & set(FLOATS))
    }
    others = {name: paddle.to_tensor(OTHERS[name], place=place) for name in used & set(OTHERS)}
    creates = re.search(r"P\.(to_tensor|full|zeros|ones|empty|arange|linspace|eye)\(", row)
    paddle.set_device(place if creates else "cpu")
    scope = {"P": paddle, "F": paddle.nn.functional, **leaves, **others}
    statements, _, expression = row.rpartition("; ")
    exec(statements, scope)
    result = eval(expression, scope)
    outputs = list(result) if isinstance(result, list | tuple) else [result]
    roots = [output for output in outputs if not output.stop_gradient]
    seeds = [
        paddle.to_tensor(np.cos(np.arange(root.size)).reshape(root.shape), root.dtype, place)
        for root in roots
    ]
    gradients = paddle.grad(roots, [*leaves.values()], seeds, allow_unused=True) if roots else []
    return [*outputs, *(gradient for gradient in gradients if gradient is not None)]


def evaluate_on_gpu(row):
    with observing(HostOps()) as on_host:
        results = evaluate(row, "gpu")
    assert on_host.names == []
    assert all(result.place.is_gpu_place() for result in results)
    return results


def check_row(row):
    for found, expected in zip(evaluate_on_gpu(row), evaluate(row, "cpu"), strict=True):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(found.numpy(), expected.numpy(), 1e-4, 1e-5)


def train(model, images, labels, amp):
    optimizer = paddle.optimizer.Adam(
        0.05, parameters=model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1.0)
    )
    scaler, losses = paddle.amp.GradScaler(amp, init_loss_scaling=64.0), []
    for _ in range(2):
        with paddle.amp.auto_cast(amp):
            loss = nn.functional.cross_entropy(model(images), labels)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()
        losses.append(float(loss))
    return losses


def check_training(amp, tolerance):
    paddle.seed(1)
    model = nn.Sequential(
        nn.Conv2D(1, 2, 2, bias_attr=False),
        nn.BatchNorm2D(2),
        nn.MaxPool2D(2),
        nn.Flatten(),
        nn.Linear(2, 2),
    )
    images, labels = paddle.randn([3, 1, 3, 3]), paddle.to_tensor([0, 1, 1])
    moved = copy.deepcopy(model).to("gpu"), images.cuda(), labels.cuda()
    with observing(HostOps()) as on_host:
        losses = train(*moved, amp)
    assert on_host.names == []
    assert losses[-1] < losses[0]
    np.testing.assert_allclose(losses, train(model, images, labels, amp), tolerance)
