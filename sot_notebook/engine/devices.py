"""Where tensors live."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Place:
    device: str

    def __repr__(self) -> str:
        return f"Place({self.device})"

    def is_cpu_place(self) -> bool:
        return self.device == "cpu"

    def is_gpu_place(self) -> bool:
        return self.device.startswith("gpu")


CPU = Place("cpu")


def CPUPlace() -> Place:
    return CPU


def as_place(spelling: Place | str) -> Place:
    if spelling in (CPU, "cpu"):
        return CPU
    raise ValueError(f"The device {spelling!r} is not available: this engine runs on 'cpu'")


def set_device(device: Place | str) -> Place:
    return as_place(device)


def get_device() -> str:
    return CPU.device


def is_compiled_with_cuda() -> bool:
    return False


def in_dynamic_mode() -> bool:
    """The engine has no static-graph mode."""
    return True
