"""Elementwise functions of one tensor."""

import math

import numpy as np

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.ops import curves
from sot_notebook.engine.ops.table import Array, elementwise, floating


@elementwise(kernel="math.exp({x})", result=floating)
def exp(x: Array) -> Array:
    return np.exp(x)


@exp.derivative("x")
def exp_grad(grad: Tensor, out: Tensor) -> Tensor:
    return grad * out


@elementwise(kernel="math.expm1({x})", result=floating)
def expm1(x: Array) -> Array:
    return np.expm1(x)


@expm1.derivative("x")
def expm1_grad(grad: Tensor, out: Tensor) -> Tensor:
    return grad * (out + 1)


@elementwise(kernel="math.log({x})", result=floating)
def log(x: Array) -> Array:
    return np.log(x)


@log.derivative("x")
def log_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad / x


@elementwise(kernel="math.log2({x})", result=floating)
def log2(x: Array) -> Array:
    return np.log2(x)


@log2.derivative("x")
def log2_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad / (x * math.log(2))


@elementwise(kernel="math.log10({x})", result=floating)
def log10(x: Array) -> Array:
    return np.log10(x)


@log10.derivative("x")
def log10_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad / (x * math.log(10))


@elementwise(kernel="math.log1p({x})", result=floating)
def log1p(x: Array) -> Array:
    return np.log1p(x)


@log1p.derivative("x")
def log1p_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad / (x + 1)


@elementwise(kernel="math.sqrt({x})", result=floating)
def sqrt(x: Array) -> Array:
    return np.sqrt(x)


@sqrt.derivative("x")
def sqrt_grad(grad: Tensor, out: Tensor) -> Tensor:
    return grad * 0.5 / out


@elementwise(kernel="1 / math.sqrt({x})", result=floating)
def rsqrt(x: Array) -> Array:
    return 1 / np.sqrt(x)


@rsqrt.derivative("x")
def rsqrt_grad(grad: Tensor, out: Tensor) -> Tensor:
    return grad * out**3 * -0.5


@elementwise(kernel="1 / {x}", result=floating)
def reciprocal(x: Array) -> Array:
    return 1 / x


@reciprocal.derivative("x")
def reciprocal_grad(grad: Tensor, out: Tensor) -> Tensor:
    return -grad * out * out


@elementwise(kernel="math.sin({x})", result=floating)
def sin(x: Array) -> Array:
    return np.sin(x)


@sin.derivative("x")
def sin_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * cos(x)


@elementwise(kernel="math.cos({x})", result=floating)
def cos(x: Array) -> Array:
    return np.cos(x)


@cos.derivative("x")
def cos_grad(grad: Tensor, x: Tensor) -> Tensor:
    return -grad * sin(x)


@elementwise(kernel="math.tan({x})", result=floating)
def tan(x: Array) -> Array:
    return np.tan(x)


@tan.derivative("x")
def tan_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad / cos(x) ** 2


@elementwise(kernel="math.asin({x})", result=floating)
def asin(x: Array) -> Array:
    return np.arcsin(x)


@asin.derivative("x")
def asin_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * rsqrt(1 - x * x)


@elementwise(kernel="math.acos({x})", result=floating)
def acos(x: Array) -> Array:
    return np.arccos(x)


@acos.derivative("x")
def acos_grad(grad: Tensor, x: Tensor) -> Tensor:
    return -grad * rsqrt(1 - x * x)


@elementwise(kernel="math.atan({x})", result=floating)
def atan(x: Array) -> Array:
    return np.arctan(x)


@atan.derivative("x")
def atan_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad / (1 + x * x)


@elementwise(kernel="math.sinh({x})", result=floating)
def sinh(x: Array) -> Array:
    return np.sinh(x)


@sinh.derivative("x")
def sinh_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * cosh(x)


@elementwise(kernel="math.cosh({x})", result=floating)
def cosh(x: Array) -> Array:
    return np.cosh(x)


@cosh.derivative("x")
def cosh_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * sinh(x)


@elementwise(kernel="math.tanh({x})", result=floating)
def tanh(x: Array) -> Array:
    return np.tanh(x)


@elementwise(kernel="math.tanh({x})", result=floating)
def bulk_tanh(x: Array) -> Array:
    """For large tensors: slower than NumPy's until it has a kernel, and then much faster."""
    return curves.in_blocks(curves.tanh, x) if x.dtype == np.float32 else np.tanh(x)


bulk_tanh.curve, bulk_tanh.passes = curves.tanh, 24


@tanh.derivative("x")
@bulk_tanh.derivative("x")
def tanh_grad(grad: Tensor, out: Tensor) -> Tensor:
    return grad * (1 - out * out)


@elementwise(kernel="math.asinh({x})", result=floating)
def asinh(x: Array) -> Array:
    return np.arcsinh(x)


@asinh.derivative("x")
def asinh_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * rsqrt(x * x + 1)


@elementwise(kernel="math.acosh({x})", result=floating)
def acosh(x: Array) -> Array:
    return np.arccosh(x)


@acosh.derivative("x")
def acosh_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * rsqrt(x * x - 1)


@elementwise(kernel="math.atanh({x})", result=floating)
def atanh(x: Array) -> Array:
    return np.arctanh(x)


@atanh.derivative("x")
def atanh_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad / (1 - x * x)


@elementwise(kernel="1 / (1 + math.exp(-{x}))", result=floating)
def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


@sigmoid.derivative("x")
def sigmoid_grad(grad: Tensor, out: Tensor) -> Tensor:
    return grad * out * (1 - out)


@elementwise(kernel="abs({x})")
def abs_(x: Array) -> Array:
    return np.abs(x)


@abs_.derivative("x")
def abs_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * sign(x)


@elementwise(kernel="1 if {x} > 0 else -1 if {x} < 0 else {x}", fuses=False)
def sign(x: Array) -> Array:
    return np.sign(x)


@elementwise(kernel="np.floor({x})", result=floating)
def floor(x: Array) -> Array:
    return np.floor(x)


@elementwise(kernel="np.ceil({x})", result=floating)
def ceil(x: Array) -> Array:
    return np.ceil(x)


@elementwise(kernel="np.trunc({x})", result=floating)
def trunc(x: Array) -> Array:
    return np.trunc(x)


@elementwise(kernel="np.rint({x})", result=floating)
def round_(x: Array) -> Array:
    return np.rint(x)


@sign.derivative("x")
@floor.derivative("x")
@ceil.derivative("x")
@trunc.derivative("x")
@round_.derivative("x")
def step_grad(grad: Tensor) -> Tensor:
    return grad.new_zeros(grad.shape)


# A minimax fit of atanh(erf(x)) / x in x * x on [0, 4], good to 1e-7 relative in erf.
_ERF_POLYNOMIAL = (
    1.4189423e-07,
    -5.669034877e-06,
    8.763989464e-05,
    -0.0006197895945,
    -0.0001918269622,
    0.1027690548,
    1.128379274,
)
_exact_erf = np.vectorize(math.erf, otypes=[np.float64])


@elementwise(kernel="math.erf({x})", result=floating, fuses=False)
def erf(x: Array) -> Array:
    """NumPy has no erf."""
    if x.dtype == np.float64:
        return _exact_erf(x)
    # Past the fitted range the polynomial only grows, so tanh stays at 1.
    square = x * x
    total = square * _ERF_POLYNOMIAL[0]
    for coefficient in _ERF_POLYNOMIAL[1:-1]:
        total += coefficient
        total *= square
    total += _ERF_POLYNOMIAL[-1]
    total *= x
    return np.tanh(total)


@erf.derivative("x")
def erf_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * exp(-x * x) * (2 / math.sqrt(math.pi))
