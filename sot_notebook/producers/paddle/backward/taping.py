"""What taping and replaying a step need to know of Paddle."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import paddle

from sot_notebook.diagnosis.events import Tensor
from sot_notebook.producers.autograd.tape_adapter import TapeAdapter
from sot_notebook.producers.paddle.backward.modes import CachedModes, Modes, modes_in_force
from sot_notebook.producers.paddle.backward.reader import PaddleReader, address, is_float

_CORE = paddle.base.core
# With any of these, Paddle counts, checks or logs each op, and would do so with ours too.
_DEBUGGING = ["FLAGS_check_nan_inf", "FLAGS_low_precision_op_list", "FLAGS_enable_unique_name"]


class PaddleTaping(TapeAdapter):
    """Paddle's `TapeAdapter`, for one run."""

    constants = (
        paddle.dtype,
        _CORE.VarDesc.VarType,
        _CORE.Place,
        _CORE.CPUPlace,
        np.ndarray,
        np.generic,
    )

    def __init__(self, reader: PaddleReader) -> None:
        self._reader = reader
        self._flags = _CORE.globals()
        self._debugging = [name for name in _DEBUGGING if name in self._flags]
        self._modes = CachedModes()

    def can_copy(self, tensor: Tensor) -> bool:
        return self._reader.is_readable(tensor)

    def is_parameter(self, tensor: Tensor) -> bool:
        return isinstance(tensor, paddle.base.framework.EagerParamBase)

    def is_float_scalar(self, result: Tensor) -> bool:
        return math.prod(result.shape) == 1 and is_float(result)

    def has_hook(self, leaf: Tensor) -> bool:
        return leaf in self._reader.hooked

    def obstacle(self) -> str:
        for name in self._debugging:
            if self._flags[name]:
                return f"{name} is set"
        return ""

    def address(self, tensor: Tensor) -> int:
        return address(tensor)

    def version(self, tensor: Tensor) -> int:
        return int(tensor._inplace_version())

    def copy(self, tensor: Tensor, shares_memory: bool, is_trainable: bool) -> Tensor:
        copy = tensor.detach() if shares_memory else tensor.detach().clone()
        if is_trainable:
            copy.stop_gradient = False
        return copy

    def modes(self) -> Modes:
        return self._modes.current()

    def in_modes(self, modes: Modes | None) -> AbstractContextManager[object]:
        return modes_in_force(modes)

    def random_state(self) -> Any:
        return paddle.get_rng_state()

    def set_random_state(self, state: Any) -> None:
        paddle.set_rng_state(state)

    def observed(self) -> AbstractContextManager[object]:
        return nullcontext()

    def set_paused(self, is_paused: bool) -> None:
        self._reader.may_run_ops = is_paused
        if is_paused:  # Where the user has a hook, ours must stay ahead of it.
            self._reader.unhook_leaves(except_for=self._reader.hooked)
        else:
            self._reader.hook_leaves_again()

    def stand_in(self, copy: Tensor, leaf: Tensor) -> None:
        self._reader.stand_in(copy, leaf)
