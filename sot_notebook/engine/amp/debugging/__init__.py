"""`paddle.amp.debugging`: where a low-precision run goes wrong."""

from sot_notebook.engine.amp.debugging.checking import (
    DebugMode,
    TensorCheckerConfig,
    check_numerics,
    disable_tensor_checker,
    enable_tensor_checker,
    set_checked_op_list,
    set_skipped_op_list,
)
from sot_notebook.engine.amp.debugging.comparison import compare_accuracy
from sot_notebook.engine.amp.debugging.layers import check_layer_numerics
from sot_notebook.engine.amp.debugging.operators import (
    collect_operator_stats,
    disable_operator_stats_collection,
    enable_operator_stats_collection,
)
from sot_notebook.engine.surface import publish

__all__ = [
    "DebugMode",
    "TensorCheckerConfig",
    "check_layer_numerics",
    "check_numerics",
    "collect_operator_stats",
    "compare_accuracy",
    "disable_operator_stats_collection",
    "disable_tensor_checker",
    "enable_operator_stats_collection",
    "enable_tensor_checker",
    "set_checked_op_list",
    "set_skipped_op_list",
]

publish(__name__)
