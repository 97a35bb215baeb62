"""Decides when a fused kernel is worth compiling, and compiles it for its device."""

import warnings
from functools import lru_cache

from sot_notebook.engine.kernels.fusion import Device, Fusion, Kernel
from sot_notebook.support.faults import FaultGuard

SMALLEST_FUSED = 1 << 12
"""With fewer elements, launching a kernel costs what it saves."""

# Work is counted in passes over an element. It is never timed, so every run compiles the same.
WORK_BEFORE_ANY = 1 << 29
"""Importing numba takes a second or two, which a short program would not win back."""
WORK_BEFORE_EACH = 1 << 25

_work_done = 0


class Meter:
    """Adds up the work that one piece of code has done without a kernel."""

    def __init__(self) -> None:
        self._work = 0

    def is_hot_after(self, work: int) -> bool:
        global _work_done
        self._work += work
        _work_done += work
        return self._work > WORK_BEFORE_EACH and _work_done > WORK_BEFORE_ANY


@lru_cache(maxsize=1024)
def kernel_for(fusion: Fusion, device: Device) -> Kernel | None:
    """Compile a fusion for its device.

    None, with a warning, if it cannot be compiled. The ops then run one by one.
    """
    with FaultGuard(_warn):
        if device == "cpu":
            from sot_notebook.engine.kernels.cpu.launcher import CpuKernel

            return CpuKernel(fusion)
        from sot_notebook.engine.kernels.cuda.fused import CudaKernel

        return CudaKernel(fusion)
    return None


def _warn(fault: str) -> None:
    message = f"A kernel could not be compiled, so its ops run one by one: {fault}"
    warnings.warn(message, RuntimeWarning, stacklevel=1)
