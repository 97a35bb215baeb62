"""Calls of every primitive, on awkward arrays. They are run against NumPy, and compiled."""

import math
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from pkgutil import iter_modules

import numpy as np

from sot_notebook.engine import ops
from sot_notebook.engine.ops.dtypes import as_dtype
from sot_notebook.engine.ops.table import OPS, floating
from sot_notebook.engine.ops.windows import Window

for _module in iter_modules(ops.__path__):
    import_module(f"{ops.__name__}.{_module.name}")

# A GPU machine may lack ml_dtypes. float16 then takes the place of bfloat16.
BFLOAT16 = "bfloat16" if find_spec("ml_dtypes") else "float16"
FLOATS = tuple(dict.fromkeys(("float32", "float64", "float16", BFLOAT16)))
INTEGERS = ("int64", "int32", "int16", "int8", "uint8")
DTYPES = (*FLOATS, *INTEGERS, "bool")
EDGES = [math.nan, math.inf, -math.inf, 0.0, -0.0, 0.5, -2.5, 1.0, 100.0, -100.0, 0.3]
ATTRIBUTES = {
    "scale": 3,
    "bias": 2,
    "divisor": 4,
    "exponent": 4,
    "low": 1,
    "high": 2,
    "slope": 0.1,
    "alpha": 1.5,
}
_rng = np.random.default_rng(3)


@dataclass
class Case:
    op: str
    arrays: tuple
    attrs: dict = field(default_factory=dict)

    def __str__(self):
        return "-".join([self.op, *(f"{x.dtype}{list(x.shape)}" for x in self.arrays)])


def case(op, *arrays, **attrs):
    return Case(op, tuple(map(np.asarray, arrays)), attrs)


def sample(*shape, dtype="float32"):
    dtype = as_dtype(dtype)
    if dtype.is_floating:
        return np.asarray(_rng.normal(size=shape)).astype(dtype.numpy)
    return np.asarray(_rng.integers(-2, 4, shape)).astype(dtype.numpy)


def twisted(*shape, dtype="float32"):
    """With its axes in reverse order in memory, gaps, an offset and a negative stride."""
    *others, last = shape
    return sample(2 * last + 1, *reversed(others), dtype=dtype)[:0:-2].T


def elementwise_ops():
    """Those whose attributes are all numbers."""
    return [
        op
        for op in OPS.values()
        if op.family == "elementwise" and set(op.attributes) <= set(ATTRIBUTES)
    ]


def attributes(op):
    return {name: ATTRIBUTES[name] for name in op.attributes}


def accepts(op, dtype):
    """Whether dispatch would give an elementwise op this type, and NumPy would keep to it."""
    if op.result is floating and not dtype.is_floating:
        return False
    if dtype.is_floating:
        return not op.name.startswith("bitwise")
    try:
        result = op.forward(*[np.ones(1, dtype.numpy)] * len(op.inputs), **attributes(op))
    except TypeError:
        return False
    return result.dtype in (dtype.numpy, np.bool_)


def uploaded(array):
    """On the GPU with the same strides, which a plain upload would tidy."""
    from sot_notebook.engine.kernels.cuda import upload

    owner = array if array.base is None else array.base.view(array.dtype)
    skip = (array.ctypes.data - owner.ctypes.data) // array.itemsize
    strides = [stride // array.itemsize for stride in array.strides]
    return upload(owner.ravel("K")).view(array.shape, strides, skip)


_x, _cube, _none = twisted(3, 5), twisted(2, 3, 5), sample(0, 3)
_edges = np.array([EDGES, EDGES[::-1], [*EDGES[3:], 1, 1, 100], [-math.inf] * 11], "float32")
_labels = np.array([4, -100, 0])
_window = Window((2, 3), (2, 1), (1, 2))

ELEMENTWISE = [
    case("add", twisted(3, 1, 5), sample(2, 1)),
    case("add", _none, sample(3)),
    case("add", sample(), sample()),
    case("multiply", sample(67), sample()),
    case("where", sample(3, 1, dtype="bool"), _x, sample()),
    case("where_positive", _x, sample(5, dtype="bool")),
    case("scale", _edges[0], scale=-1.0, bias=0),
    case("assign", _cube),
    case("expand", twisted(3, 1), shape=(2, 3, 2)),
    *(case("pow", _edges[0], exponent=power) for power in (0, 1, 2, 3, 0.5, -1, -0.5, 2.5)),
    *(case("cast", abs(_x[0]) * 9, dtype=as_dtype(name)) for name in DTYPES),
    *(case("cast", sample(3, dtype=name), dtype=as_dtype("float32")) for name in DTYPES),
]

REDUCTIONS = [
    *(
        case(op, x, axes=axes, keepdim=keepdim)
        for op in ("sum", "mean", "prod", "max", "min", "logsumexp")
        for x, axes, keepdim in [(_cube, (0, 2), False), (_edges, (1,), True), (_none, (1,), False)]
    ),
    *(case(op, _none, axes=(0,), keepdim=False) for op in ("sum", "mean", "prod", "logsumexp")),
    *(case("sum", sample(37, 3), axes=axes, keepdim=False) for axes in [(), (0,), (1,), (0, 1)]),
    case("sum", sample(3, 37), axes=(1,), keepdim=True),
    case("sum", sample(531), axes=(0,), keepdim=False),
    case("sum", sample(), axes=(), keepdim=False),
    *(
        case(op, sample(2, 9, dtype=name), axes=(1,), keepdim=False)
        for op in ("sum", "max")
        for name in ("float64", "float16", "int64", "int8", "bool")
    ),
    *(case(op, sample(9, dtype="uint8"), axes=(0,), keepdim=False) for op in ("prod", "min")),
    *(case("p_norm", _x, axes=(1,), keepdim=False, p=p) for p in (2, 3)),
    *(
        case(op, x, axis=axis, keepdim=False)
        for op in ("argmax", "argmin")
        for x, axis in [(_edges, 1), (twisted(5, 3, dtype="int32"), 0)]
    ),
    case("first_max", _cube, axis=1),
    *(
        case(op, x, axis=axis)
        for op in ("softmax", "log_softmax")
        for x, axis in [(_cube, 1), (_edges, 1), (_none, 0), (sample(2, 3, dtype=BFLOAT16), 1)]
    ),
    case("masked_softmax", _x, np.array([True, False, True, True, False]), axis=1),
    *(
        case(op, _cube, axes=(0, 2), epsilon=1e-5, center=center)
        for op in ("standardize", "inverse_std")
        for center in (True, False)
    ),
]

PRODUCTS = [
    case("matmul", x, y, transpose_x=flips[0], transpose_y=flips[1])
    for x, y, *flips in [
        (sample(11, 19), sample(19, 9), False, False),
        (twisted(17, 3), twisted(5, 17), True, True),
        (sample(2, 1, 3, 2), twisted(3, 2, 5), False, False),
        (_cube, _x, False, True),
        (sample(2, 0), _none, False, False),
        (_none, _x, False, False),
        (_edges[:3], _edges[2:3], False, True),
        *((sample(2, 3, dtype=t), sample(3, 2, dtype=t), False, False) for t in DTYPES[1:6]),
    ]
]

VIEWS = [
    *(case("reshape", _cube, shape=shape) for shape in [(6, 5), (2, 1, 3, 5, 1), (-1,)]),
    case("reshape", sample(4, 6)[:, :4], shape=(2, 2, 2, 2)),
    case("reshape", _none, shape=(3, 0, 2)),
    case("reshape", sample(1, 1), shape=()),
    case("transpose", _cube, perm=(1, 2, 0)),
    case("broadcast", twisted(3, 1), shape=(2, 3, 2)),
    *(
        case("slice", _cube, region=region)
        for region in [(-1, ..., slice(None, None, -2)), (None, ..., 1, None), (slice(2, 1), ...)]
    ),
    case("embed", _x, shape=(4, 11), region=(slice(1, 4), slice(1, None, 2), ...), fill=7),
    case("set_value", _cube, sample(1, 1, 3), region=(..., 2)),
    case("concat", _x, sample(0, 5), sample(2, 5), axis=0, starts=(0, 3, 3, 5)),
    case("unfold", twisted(1, 2, 5, 6), window=_window),
    case("fold", twisted(1, 2, 6, 2, 2), window=_window, space=(5, 6)),
    case("memcpy_h2d", _x),
    case("memcpy_d2h", _x),
]

INDEXING = [
    case("gather", _cube, np.array([[-1], [0]], "int32"), np.array([4, -5, 2]), axis=1),
    case("gather", twisted(3, 5, dtype="float16"), np.array(2), axis=0),
    case("gather", _x, np.zeros(0, "int64"), axis=1),
    case("scatter", _cube, sample(5), np.array([2, -3]), axis=1, add=False),
    *(
        case(
            "scatter",
            sample(2, 3, dtype=t),
            sample(2, 5, dtype=t),
            [2, 0, -1, 2, 2],
            axis=1,
            add=True,
        )
        for t in ("float32", "float64", BFLOAT16, "int8")
    ),
    case("embedding", _x, np.array([[2, 0], [2, 1]], "int32")),
    case("one_hot", _labels, classes=5, ignored=-100),
    case("one_hot", np.array([[1], [0]]), classes=3, ignored=None),
    *(
        case(op, _x, _labels, ignored=-100)
        for op in ("nll_loss", "cross_entropy_with_softmax", "cross_entropy_slope")
    ),
]

ORDERING = [
    *(
        case("argsort", x, axis=axis, descending=descending)
        for descending in (False, True)
        for x, axis in [(_edges, 1), (twisted(7, 2, dtype="int8"), 0), (_none, 0)]
    ),
    *(
        case("searchsorted", np.sort(_edges[0]), _edges[1:3].T, right=side)
        for side in (True, False)
    ),
    *(case("nonzero", x) for x in (twisted(2, 3, 7, dtype="int32"), _edges, _none, sample())),
    case("cumsum", twisted(2, 67, 2), axis=1),
    case("cumsum", sample(1031, dtype="bool"), axis=0),
    case("cumsum", _none, axis=1),
    case("cumprod", 1 + sample(35) / 9, axis=0),
    case("cumprod", sample(2, 5, dtype="int16"), axis=1),
    case("first_true", twisted(5, 3, dtype="int8") > 1, axis=0),
]

CREATION = [
    *(case("full", shape=(3, 1), value=2.7, dtype=as_dtype(name)) for name in DTYPES[2:]),
    case("full", shape=(0,), value=1, dtype=as_dtype("float32")),
    case("arange", start=2**60, step=-3, count=7, dtype=as_dtype("int64")),
    case("arange", start=1, step=0.1, count=7, dtype=as_dtype("float32")),
    case("to_tensor", data=_cube, dtype=as_dtype(BFLOAT16)),
]

EXACT = [*ELEMENTWISE, *REDUCTIONS, *PRODUCTS, *VIEWS, *INDEXING, *ORDERING, *CREATION]
"""The GPU must give what NumPy gives."""

RANDOM = [
    *(
        case(op, shape=(3, 5), dtype=as_dtype(name), key=(2**64 - 1, 2))
        for op in ("uniform", "gaussian")
        for name in FLOATS[:2]
    ),
    case("randint", shape=(3, 5), low=-2, high=5, key=(1, 2)),
]
"""The GPU has a generator of its own."""
