"""The tests that an older PaddlePaddle cannot pass, because it does something else itself."""

from importlib import import_module

_NEEDED = {
    "3.1": {
        "it gives up at a branch on a dynamic size": ("size_that_leaves_its_range",),
        "item() is no break in it": ("test_breaks_in_a_row_each_keep_their_line",),
        "making an exception is a break in it": ("test_an_escaping_exception_is_the_users_own",),
        "its results vary from run to run, even unrecorded": ("sample_programs_behave_the_same",),
    },
    "3.2": {
        "it has no nn.Parameter": (
            "activation_made_a_parameter",
            "head_copied_from_another_model_healthy",
            "nn.Parameter(y)",
        ),
        "it has no linalg.matmul": (
            "imported_beforehand_is_seen_and_then_restored[paddle.linalg]",
        ),
    },
    "3.3": {
        "it resumes after a break in a loop": ("test_a_deep_break_is", "test_a_later_run_knows"),
        "it lacks names that the tables of ops use": (
            "test_coverage.py::test_tensor_ops",
            "test_coverage.py::test_functions",
            "test_coverage.py::test_built_in_layers",
        ),
        "it cannot run the tables of ops as one program": ("test_every_listed_op_is_run_again",),
        "a parameter takes the history of its new data": ("mask_applied_through_data",),
    },
}
"""By the first version that passes them and the reason, parts of the tests' ids."""


def reason_to_skip(test_id):
    installed = import_module("paddle").__version__
    for first, reasons in _NEEDED.items():
        for reason, parts in reasons.items():
            if _minor(installed) < _minor(first) and any(part in test_id for part in parts):
                return f"Paddle {installed}: {reason}"
    return None


def _minor(text):
    return [int(number) for number in text.split(".")[:2]]
