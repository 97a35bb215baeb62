"""Where tensors live, and where new ones are made."""

from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, TypeAlias

_ADVICE = (
    "The 'gpu' device needs an NVIDIA GPU, its driver, and `pip install 'sot_notebook[cuda]'`, "
    "which adds numba-cuda. To try it without a GPU, set "
    "NUMBA_ENABLE_CUDASIM=1 before Python starts."
)


@dataclass(frozen=True, slots=True)
class Place:
    device: str

    def __repr__(self) -> str:
        return f"Place({self.device})"

    def is_cpu_place(self) -> bool:
        return self.device == "cpu"

    def is_gpu_place(self) -> bool:
        return self.device.startswith("gpu")


Device: TypeAlias = Place | str | None
"""None stands for the one that `set_device` chose."""

CPU, GPU = Place("cpu"), Place("gpu:0")
_default = CPU

gpus_in_use: list[Place] = []
"""Empty until a program asks for the GPU. Until then, dispatch need not ask where tensors are."""


def CPUPlace() -> Place:
    return CPU


def CUDAPlace(device_id: int) -> Place:
    return as_place(f"gpu:{device_id}")


def as_place(device: Device) -> Place:
    if device is None:
        return _default
    if device is CPU:
        return CPU
    name = device.device if isinstance(device, Place) else device
    if name == "cpu":
        return CPU
    if name not in ("gpu", "gpu:0", "cuda", "cuda:0"):
        raise ValueError(
            f"The device {name!r} is not available: this engine runs on 'cpu' and 'gpu:0'. "
            "CUDA_VISIBLE_DEVICES chooses which GPU that is."
        )
    backend()
    return GPU


@cache
def backend() -> Any:
    """`kernels.cuda`, once it has shown that it can run a kernel."""
    try:
        cuda = import_module("sot_notebook.engine.kernels.cuda")
        cuda.start()
    except Exception as error:
        raise RuntimeError(f"The GPU cannot be used: {error}\n{_ADVICE}") from error
    gpus_in_use.append(GPU)
    return cuda


def set_device(device: Place | str) -> Place:
    """Choose where new tensors and parameters are made, for the whole process."""
    global _default
    _default = as_place(device)
    return _default


def get_device() -> str:
    return _default.device


def is_compiled_with_cuda() -> bool:
    """Whether `set_device("gpu")` would work."""
    try:
        backend()
    except RuntimeError:
        return False
    return True


def disable_static() -> None:
    """Stay in dynamic mode."""


def in_dynamic_mode() -> bool:
    """The engine has no static-graph mode."""
    return True
