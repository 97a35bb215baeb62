"""Compiles each kernel that the cases launch, and assembles it. It needs no GPU and no driver.

The simulator and the compiler cannot share a process, so `test_compiled` runs this as a script.
It prints a JSON list with one record per kernel.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
from numba import cuda

import sot_notebook.engine as paddle
from sot_notebook.engine.kernels import compiling
from sot_notebook.engine.kernels import cuda as backend
from sot_notebook.engine.kernels.cuda import runtime
from sot_notebook.engine.kernels.scalar import Builder
from sot_notebook.engine.ops.dtypes import as_dtype, bool_
from sot_notebook.engine.ops.table import QUIET, boolean
from sot_notebook.engine.optimizer import base
from sot_notebook.engine.plans import planner
from tests.cuda import cases
from tests.plans.running import Planned

ARCHITECTURES = ("sm_80", "sm_90")
NEED_FLOAT64 = {"sin", "cos", "tan", "round", "pow", "elementwise_pow"}
"""For some narrower types: in libdevice's range reduction, `rint`, and numba's integer power."""


class Memory:
    """Stands for a device array. No kernel runs, so it reads as zeros."""

    def __init__(self, count, dtype):
        self.type = numba.typeof(np.empty(0, dtype))

    def __getitem__(self, part):
        return self

    def copy_to_device(self, host):
        pass

    def copy_to_host(self, host):
        host[...] = 0


def launches():
    """Each kernel with each set of argument types that it was launched with, and by what."""
    found = {}

    def note(kernel, blocks, threads, *arguments):
        types = tuple(a.type if isinstance(a, Memory) else numba.typeof(a) for a in arguments)
        found.setdefault((kernel, types), purpose)

    cuda.device_array, runtime.Kernel.launch = Memory, note
    for case in (*cases.EXACT, *cases.RANDOM):
        purpose = str(case)
        backend.run(cases.OPS[case.op], list(map(cases.uploaded, case.arrays)), case.attrs)
    groups = {"plain": [], "wide": []}
    for op in cases.elementwise_ops():
        groups["wide" if op.name in NEED_FLOAT64 else "plain"].append(op)
    for name in cases.DTYPES:
        x = backend.upload(cases.sample(3, dtype=name))
        for group, chosen in groups.items():
            purpose = f"{group}-{name}"
            if (expression := fused(chosen, as_dtype(name))).outputs:
                backend.launch(expression, [x, x])
        if name in cases.FLOATS:
            purpose = f"summary-{name}"
            backend.summarize(x)
    for name in "float32", "float64":
        purpose = f"plan-{name}"
        train_with_plans(name)
    return found


def train_with_plans(dtype):
    """Launch the fused kernels of a step: row reductions, an activation and an update."""
    planner.HOT_CALLS = planner.SMALLEST_FUSED = base.SMALLEST_FUSED = 1
    compiling.WORK_BEFORE_ANY = compiling.WORK_BEFORE_EACH = -1
    backend.start = backend.synchronize = lambda: None
    x, row = (paddle.zeros(shape, dtype, device="gpu") for shape in ([4, 32], [32]))
    x.stop_gradient = row.stop_gradient = False
    F = paddle.nn.functional

    def block(x, row):
        hidden = F.gelu(F.layer_norm(x + row, [32], row, row) @ x.T @ x + row)
        return F.log_softmax(F.softmax(hidden * 0.5) @ x.T @ x)

    planned = Planned(block)
    planned(x, row).backward()
    paddle.optimizer.AdamW(parameters=[x], weight_decay=0.1).step()
    assert planned.reasons("forward") == planned.reasons("backward") == [""], planned.journal.calls


def fused(ops, dtype):
    """One expression with an output for each op, which compiles sooner than many."""
    builder, outputs = Builder(), []
    x, y = builder.input(dtype), builder.input(dtype)
    for op in ops:
        if cases.accepts(op, dtype):
            inputs = [x, y, x][: len(op.inputs)]
            result = bool_ if op.result is boolean else dtype
            outputs.append(builder.apply(op, inputs, cases.attributes(op), result))
    if dtype.is_plain:
        outputs.append(builder.compute(f"rounded_{dtype.name}({{x}})", dtype, x=outputs[-1]))
    return builder.finish(*outputs)


def find_ptxas():
    """That of the installed CUDA wheels first: an older one refuses their PTX."""
    wheels = (found for folder in sys.path for found in Path(folder).glob("nvidia/*/bin/ptxas"))
    ptxas = next(wheels, None) or shutil.which("ptxas")
    if ptxas is None:
        sys.exit("ptxas was not found: pip install nvidia-cuda-nvcc")
    return ptxas


def assemble(ptxas, ptx, folder):
    """For each architecture, the bytes of local memory that the kernel needs per thread."""
    source = Path(folder, "kernel.ptx")
    source.write_text(ptx)
    frames = {}
    for name in ARCHITECTURES:
        command = [ptxas, "-v", f"-arch={name}", source, "-o", source.with_suffix(".cubin")]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        frames[name] = max(map(int, re.findall(r"(\d+) bytes stack frame", done.stderr)))
    return frames


def main():
    # Device functions ask the driver for this, whatever `compile_ptx` is told.
    cuda.dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(8, 0))
    records, ptxas = [], find_ptxas()
    with tempfile.TemporaryDirectory() as folder:
        for (kernel, types), purpose in QUIET.run(launches).items():
            function = kernel.dispatcher.py_func
            # The last line says which kernel an error is about.
            print(function.__name__, purpose, file=sys.stderr)
            ptx, _ = cuda.compile_ptx(function, numba.void(*types), cc=(8, 0))
            records.append(
                {
                    "kernel": function.__name__,
                    "purpose": purpose,
                    "takes_float64": "float64" in str(types),
                    "uses_float64": ".f64" in ptx,
                    "local_bytes": assemble(ptxas, ptx, folder),
                }
            )
    json.dump(records, sys.stdout)


if __name__ == "__main__":
    main()
