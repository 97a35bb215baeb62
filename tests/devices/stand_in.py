"""Gives PyTorch the devices `standin:0` and `standin:1`, which take the place of two GPUs.

As for a GPU, autograd runs each device's nodes in a thread of its own. Nothing is asynchronous.
It counts devices at its first backward pass, so `install` needs a process that has had none.
"""

import hashlib
import subprocess
from contextlib import nullcontext
from pathlib import Path

import torch
from torch.nn.parallel import comm

NAME = "standin"
_SOURCE = Path(__file__).with_suffix(".cpp")


def install(cache):
    """`cache` is a folder that keeps the built library from one run to the next."""
    torch.ops.load_library(_built(cache))
    torch.utils.rename_privateuse1_backend(NAME)
    torch._register_device_module(NAME, _DeviceModule())
    # DataParallel moves tensors with these four, which PyTorch has only for CUDA.
    comm.scatter, comm.gather = _scatter, _gather
    comm.broadcast_coalesced, comm.reduce_add_coalesced = _broadcast, _reduce


def _built(cache):
    digest = hashlib.sha256(_SOURCE.read_bytes() + torch.__version__.encode()).hexdigest()
    library, home = cache / f"{digest[:16]}.so", Path(torch.__file__).parent
    if not library.exists():
        unfinished = library.with_suffix(".part")
        command = ["g++", "-std=c++20", "-shared", "-fPIC", _SOURCE, "-o", unfinished]
        paths = ["-isystem", home / "include", "-L", home / "lib"]
        subprocess.run([*command, *paths, "-lc10", "-ltorch_cpu"], check=True)
        unfinished.rename(library)
    return library


class _DeviceModule:
    """What `torch.cuda` is to a GPU. Random numbers are the CPU's."""

    def is_available(self):
        return True

    def device_count(self):
        return 2

    def current_device(self):
        return 0

    def current_stream(self, device=None):
        return torch.accelerator.current_stream(device)

    def device(self, index):
        return nullcontext()

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def _is_in_bad_fork(self):
        return False

    def manual_seed_all(self, seed):
        pass


def _scatter(tensor, devices, sizes=None, dim=0, streams=None):
    chunks = zip(tensor.chunk(len(devices), dim), devices, strict=False)
    return tuple(chunk.to(f"{NAME}:{index}", copy=True) for chunk, index in chunks)


def _gather(tensors, dim, destination):
    return torch.cat([tensor.to(f"{NAME}:{destination}") for tensor in tensors], dim)


def _broadcast(tensors, devices):
    return [[tensor.to(f"{NAME}:{index}", copy=True) for tensor in tensors] for index in devices]


def _reduce(copies, destination):
    groups = zip(*copies, strict=True)
    return tuple(sum(tensor.to(f"{NAME}:{destination}") for tensor in group) for group in groups)
