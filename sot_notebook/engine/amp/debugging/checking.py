"""The tensor checker, which looks at what every op produces, forward and backward."""

import enum
import sys
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from sot_notebook.engine.amp.debugging import display
from sot_notebook.engine.amp.debugging.dumps import DumpWriter, Folder
from sot_notebook.engine.amp.names import op_names
from sot_notebook.engine.core.nodes import Gradients, GradNode
from sot_notebook.engine.core.observers import install, uninstall
from sot_notebook.engine.core.state import state
from sot_notebook.engine.core.tensor import Tensor, wrap
from sot_notebook.engine.flags import checker
from sot_notebook.engine.nn.paths import layer_path
from sot_notebook.support.frames import RawStack, capture, is_library
from sot_notebook.trace.location import Location
from sot_notebook.trace.numerics import Checked
from sot_notebook.trace.stacks import expand, locate

if TYPE_CHECKING:
    from sot_notebook.results import Measurements

KEPT_HITS = 200


class DebugMode(enum.Enum):
    CHECK_NAN_INF_AND_ABORT = 0
    """Report a NaN or Inf, and raise."""
    CHECK_NAN_INF = 1
    """Report each NaN or Inf."""
    CHECK_ALL_FOR_OVERFLOW = 2
    """Also report float32 tensors that float16 could not hold."""
    CHECK_ALL = 3
    """Report every tensor, as `compare_accuracy` needs."""


class TensorCheckerConfig:
    """What `enable_tensor_checker` checks, and where it reports.

    Each enabling is one step. With `debug_step=[start, stop]`, only steps from `start` up to but
    not including `stop` are checked, counting from 0. An op's name covers its `_grad` too.
    `stack_height_limit` has no effect: a report always names the user's line.
    """

    def __init__(
        self,
        enable: bool,
        debug_mode: DebugMode = DebugMode.CHECK_NAN_INF_AND_ABORT,
        output_dir: Folder | None = None,
        checked_op_list: Collection[str] | None = None,
        skipped_op_list: Collection[str] | None = None,
        debug_step: Sequence[int] | None = None,
        stack_height_limit: int = 1,
    ) -> None:
        if debug_step is not None and not (
            len(debug_step) == 2 and 0 <= debug_step[0] < debug_step[1]
        ):
            raise ValueError(f"debug_step must be [start, stop] in order, but got {debug_step}.")
        self.enable = enable
        self.debug_mode = DebugMode(debug_mode)
        self.output_dir = output_dir
        self.checked_op_list = op_names(checked_op_list)
        self.skipped_op_list = op_names(skipped_op_list)
        self.debug_step = debug_step
        self.stack_height_limit = stack_height_limit
        self._steps = 0
        self._dump: DumpWriter | None = None

    def update_and_check_step_id(self) -> bool:
        """Count a step, and say whether it is to be checked."""
        step, self._steps = self._steps, self._steps + 1
        window = self.debug_step
        return self.enable and (window is None or window[0] <= step < window[1])

    def start_check_nan_inf(self) -> None:
        """Start checking, without counting a step."""
        if not self.enable:
            return
        if self._dump is None and self.output_dir is not None:
            self._dump = DumpWriter(self.output_dir)
        _checker.level, _checker.dump = self.debug_mode.value, self._dump
        _checker.checked, _checker.skipped = self.checked_op_list, self.skipped_op_list
        uninstall(_checker)
        install(_checker)

    def stop_check_nan_inf(self) -> None:
        disable_tensor_checker()


class _TensorChecker(checker.Checker):
    """The observer behind `enable_tensor_checker`, which collects hits and writes the dump."""

    def __init__(self) -> None:
        super().__init__()
        self.dump: DumpWriter | None = None
        self.checked = self.skipped = op_names(None)
        self.hits: list[Checked] = []
        self.hit_count = 0
        self._node: GradNode | None = None

    def node_finished(self, node: GradNode, received: Gradients, produced: Gradients) -> None:
        self._node = node
        try:
            super().node_finished(node, received, produced)
        finally:
            self._node = None

    def check(self, tensor: Tensor, op: str, name: str, stack: RawStack) -> None:
        names = {op, op.removesuffix("_grad")}
        checked = _overrides.get("checked", self.checked)
        if (names & checked or not checked) and not names & _overrides.get("skipped", self.skipped):
            self.report(checker.measure(tensor, op, name), self.level, stack)

    def report(self, checked: Checked, level: int, stack: RawStack) -> None:
        if not checker.is_reported(checked, level):
            return
        layer = layer_path(state.layers if self._node is None else self._node.layers)
        checked = replace(checked, location=_user_line(stack), layer=layer)
        if self.dump is None:
            print(checker.precision_line(checked))
        else:
            self.dump.write(checked)
        if checker.is_reported(checked, DebugMode.CHECK_ALL_FOR_OVERFLOW.value):
            self.hit_count += 1
            if len(self.hits) < KEPT_HITS:
                self.hits.append(checked)
        if level == DebugMode.CHECK_NAN_INF_AND_ABORT.value:
            raise checker.nonfinite_error(checked, stack)


def _user_line(stack: RawStack) -> Location | None:
    """The innermost line of the user's, found cheaply because a dump needs one for every op."""
    sites = (site for site in expand(stack) if not is_library(site[0].co_filename))
    return next((locate(*site) for site in sites), None)


_checker = _TensorChecker()
_overrides: dict[str, frozenset[str]] = {}


def enable_tensor_checker(checker_config: TensorCheckerConfig) -> None:
    """Begin a step of checking, in place of any that is still running."""
    if not isinstance(checker_config, TensorCheckerConfig):
        raise TypeError(f"Expected a TensorCheckerConfig, but got {checker_config!r}.")
    _retire_checker()
    if checker_config.update_and_check_step_id():
        checker_config.start_check_nan_inf()


def disable_tensor_checker() -> "Measurements":
    """Stop checking. Returns the tensors that held NaN, Inf or too much for float16."""
    _overrides.clear()
    finished = _retire_checker()
    notes = []
    if finished.hit_count > len(finished.hits):
        notes.append(f"These are the first {len(finished.hits)} of {finished.hit_count:,} hits.")
    return display.handle(
        display.record("tensor checker", hits=tuple(finished.hits), notes=tuple(notes))
    )


def _retire_checker() -> _TensorChecker:
    global _checker
    finished, _checker = _checker, _TensorChecker()
    uninstall(finished)
    return finished


def set_checked_op_list(checked_op_list: Collection[str] | None) -> None:
    """Check only these ops, whatever the config says, until `disable_tensor_checker`."""
    _overrides["checked"] = op_names(checked_op_list)


def set_skipped_op_list(skipped_op_list: Collection[str] | None) -> None:
    """Skip these ops in place of those that the config skips, until `disable_tensor_checker`."""
    _overrides["skipped"] = op_names(skipped_op_list)


def check_numerics(
    tensor: Tensor,
    op_type: str,
    var_name: str,
    debug_mode: DebugMode = DebugMode.CHECK_NAN_INF_AND_ABORT,
) -> tuple[Tensor, Tensor]:
    """Check one tensor. Returns its counts of NaN, Inf and zero, and its max, min and mean."""
    if not (isinstance(tensor, Tensor) and tensor.dtype.is_floating):
        found = tensor.dtype.name if isinstance(tensor, Tensor) else type(tensor).__name__
        raise TypeError(f"check_numerics needs a floating-point tensor, but got {found}.")
    checked = checker.measure(tensor, op_type, var_name)
    _checker.report(checked, DebugMode(debug_mode).value, capture(sys._getframe(1)))
    # Not through to_tensor, which is an op: a running checker would report these figures too.
    with np.errstate(over="ignore"):
        values = np.array([checked.maximum, checked.minimum, checked.mean], np.float32)
    return wrap(np.array([checked.nans, checked.infs, checked.zeros], np.int64)), wrap(values)
