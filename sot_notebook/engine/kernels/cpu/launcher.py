"""Runs a CPU kernel on arrays, on several threads when there is enough to do."""

import math
from collections.abc import Sequence
from struct import Struct

import numpy as np

from sot_notebook.engine.kernels.cpu import loops, threads
from sot_notebook.engine.kernels.cpu.loader import load
from sot_notebook.engine.kernels.cpu.source import write
from sot_notebook.engine.kernels.fusion import Fusion
from sot_notebook.engine.ops.table import Array, Shape

_WORK_OF_A_CALL = 2
"""Per element, where reading and writing it counts as one."""
_STEPS_PER_WORK = 8


class CpuKernel:
    """A fusion compiled for the CPU, ready to run on arrays."""

    def __init__(self, fusion: Fusion) -> None:
        source = write(fusion)
        self.source = source.text
        self._piece, self._is_by_row = source.piece, fusion.is_by_row
        self._loops = [loops.address(*loop) for loop in source.loops]
        self._function = load(source.text)
        self._results = [(dtype.numpy, overwritten) for dtype, overwritten in fusion.results()]
        self._work = 1 + _WORK_OF_A_CALL * len(source.loops)
        self._work += len(fusion.expression.steps) // _STEPS_PER_WORK
        words = 3 + len(fusion.arrays()) + len(self._results) + len(self._loops)
        self._pack = Struct(f"{words}q{len(fusion.numbers())}d").pack

    def run(
        self, shape: Shape, results: Sequence[Shape], numbers: Sequence[float], *arrays: Array
    ) -> list[Array]:
        outputs = [
            np.empty(result, dtype) if overwritten is None else arrays[overwritten]
            for result, (dtype, overwritten) in zip(results, self._results, strict=True)
        ]
        size = math.prod(shape)
        width = shape[-1] if self._is_by_row else size
        pieces = size // width * -(-width // self._piece)
        shared = *map(id, arrays), *map(id, outputs), *self._loops, *numbers
        team = threads.team()
        count = size * self._work // team.work_per_thread
        if count < 2 or (count := min(count, pieces, team.size())) < 2:
            self._function(self._pack(width, 0, pieces, *shared))
            return outputs
        tasks = [
            self._pack(width, pieces * share // count, pieces * (share + 1) // count, *shared)
            for share in range(count)
        ]
        team.run(self._function, tasks, (arrays, outputs))
        return outputs
