"""Copies between the host and the GPU. The gradient of each is the other."""

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.ops.table import Array, primitive


@primitive("gather", widens=False)
def memcpy_h2d(x: Array) -> Array:
    return x.copy()


@primitive("gather", widens=False)
def memcpy_d2h(x: Array) -> Array:
    return x.copy()


memcpy_h2d.on_gpu = True


@memcpy_h2d.derivative("x")
def memcpy_h2d_grad(grad: Tensor) -> Tensor:
    return grad.cpu()


@memcpy_d2h.derivative("x")
def memcpy_d2h_grad(grad: Tensor) -> Tensor:
    return grad.cuda()
