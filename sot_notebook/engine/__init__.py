"""An eager engine with Paddle's API: `import sot_notebook.engine as paddle`.

The imports below are the public names.
"""

import importlib as _importlib
import sys as _sys
import types as _types
import typing as _typing
from math import e, inf, nan, pi

from sot_notebook.engine import autograd, device, linalg
from sot_notebook.engine import signatures as _signatures
from sot_notebook.engine import surface as _surface
from sot_notebook.engine.autograd import (
    enable_grad,
    grad,
    is_grad_enabled,
    no_grad,
    set_grad_enabled,
)
from sot_notebook.engine.checkpoints import load, save
from sot_notebook.engine.core.devices import (
    CPUPlace,
    CUDAPlace,
    disable_static,
    get_device,
    in_dynamic_mode,
    is_compiled_with_cuda,
    set_device,
)
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.flags import get_flags, set_flags
from sot_notebook.engine.functions import inplace as _inplace
from sot_notebook.engine.functions import operators as _operators
from sot_notebook.engine.functions import subscripts as _subscripts
from sot_notebook.engine.functions.creation import (
    arange,
    assign,
    cast,
    clone,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    get_default_dtype,
    is_floating_point,
    is_tensor,
    linspace,
    numel,
    ones,
    ones_like,
    set_default_dtype,
    shape,
    to_tensor,
    zeros,
    zeros_like,
)
from sot_notebook.engine.functions.einsum import einsum
from sot_notebook.engine.functions.elementwise import (
    abs,
    acos,
    acosh,
    add,
    add_n,
    allclose,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    ceil,
    clip,
    cos,
    cosh,
    divide,
    equal,
    equal_all,
    erf,
    exp,
    expm1,
    floor,
    floor_divide,
    floor_mod,
    frac,
    greater_equal,
    greater_than,
    isclose,
    isfinite,
    isinf,
    isnan,
    lerp,
    less_equal,
    less_than,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    logit,
    masked_fill,
    maximum,
    minimum,
    mod,
    multiply,
    nan_to_num,
    neg,
    not_equal,
    pow,
    reciprocal,
    remainder,
    round,
    rsqrt,
    scale,
    sigmoid,
    sign,
    sin,
    sinh,
    sqrt,
    square,
    subtract,
    tan,
    tanh,
    trunc,
    where,
)
from sot_notebook.engine.functions.indexing import (
    gather,
    gather_nd,
    index_add,
    index_put,
    index_sample,
    index_select,
    masked_select,
    nonzero,
    put_along_axis,
    repeat_interleave,
    scatter,
    scatter_nd,
    scatter_nd_add,
    take_along_axis,
)
from sot_notebook.engine.functions.matrices import (
    addmm,
    bmm,
    cdist,
    cross,
    diag,
    diag_embed,
    diagonal,
    dist,
    dot,
    matmul,
    mm,
    mv,
    norm,
    outer,
    trace,
    tril,
    triu,
)
from sot_notebook.engine.functions.ordering import (
    argsort,
    bincount,
    bucketize,
    median,
    searchsorted,
    sort,
    topk,
    unique,
)
from sot_notebook.engine.functions.random import (
    bernoulli,
    get_rng_state,
    multinomial,
    normal,
    rand,
    rand_like,
    randint,
    randn,
    randn_like,
    randperm,
    seed,
    set_rng_state,
    standard_normal,
    uniform,
)
from sot_notebook.engine.functions.reductions import (
    all,
    amax,
    amin,
    any,
    argmax,
    argmin,
    count_nonzero,
    cumprod,
    cumsum,
    logsumexp,
    max,
    mean,
    min,
    nanmean,
    nansum,
    prod,
    std,
    sum,
    var,
)
from sot_notebook.engine.functions.shapes import (
    broadcast_shape,
    broadcast_tensors,
    broadcast_to,
    chunk,
    concat,
    diff,
    expand,
    expand_as,
    flatten,
    flip,
    meshgrid,
    moveaxis,
    permute,
    reshape,
    roll,
    slice,
    split,
    squeeze,
    stack,
    strided_slice,
    t,
    tile,
    transpose,
    unbind,
    unflatten,
    unsqueeze,
    unstack,
    view,
)
from sot_notebook.engine.functions.spellings import cat, clamp
from sot_notebook.engine.ops.dtypes import DType as dtype
from sot_notebook.engine.ops.dtypes import (
    bfloat16,
    finfo,
    float16,
    float32,
    float64,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    uint8,
)
from sot_notebook.engine.ops.dtypes import bool_ as bool

# Loaded on first use: a program that only computes with tensors does not pay for them.
_PACKAGES = "amp", "io", "jit", "metric", "nn", "optimizer", "regularizer", "static"
_HOMES = {
    "Model": "hapi.model",
    "ParamAttr": "nn.parameter",
    "create_parameter": "nn.parameter",
    "summary": "hapi.summaries",
}

__version__ = "3.3.1+sot.notebook"
"""The version of Paddle whose API this follows."""

if _typing.TYPE_CHECKING:
    from sot_notebook.engine import amp, io, jit, metric, nn, optimizer, regularizer, static
    from sot_notebook.engine.hapi.model import Model
    from sot_notebook.engine.hapi.summaries import summary
    from sot_notebook.engine.nn.parameter import ParamAttr, create_parameter
else:
    __all__ = [
        name
        for name, value in list(globals().items())
        if not name.startswith("_") and not isinstance(value, _types.ModuleType)
    ] + ["autograd", "device", "linalg", *_PACKAGES, *_HOMES]

    def __getattr__(name: str) -> object:
        if name in _PACKAGES:
            return _importlib.import_module(f"{__name__}.{name}")
        if name in _HOMES:
            globals()[name] = getattr(_importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
            return globals()[name]
        raise _surface.missing_name(__name__, name, __all__)


globals().update(_signatures.aliased_ops(globals()))
_signatures.alias_methods()
_surface.publish(__name__)
_sys.meta_path.append(_surface.MissingModules())
