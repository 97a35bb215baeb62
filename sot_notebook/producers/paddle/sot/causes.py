"""Puts SOT's reasons for stopping into the user's terms."""

import re
from dataclasses import dataclass

from sot_notebook.producers.compiler import stops, wording
from sot_notebook.producers.compiler.capture import DraftStep
from sot_notebook.producers.compiler.stops import Cause
from sot_notebook.producers.paddle.sot.values import OPTIMIZER

_TENSOR_READ = re.compile(
    r"\b(numpy|item|tolist|break_graph_tensor_method)\b"
    r"|function: <class '(float|int|bool)'> with .*Tensor"
)
_WITH = re.compile(r"opcode: (BEFORE_WITH|SETUP_WITH|LOAD_SPECIAL)")
_IN_TRY = re.compile(r"block.stack", re.IGNORECASE)
_IN_CLOSURE = "Break graph in closure"
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])")


@dataclass(frozen=True, slots=True)
class SotError:
    """An error that SOT raised to itself."""

    kind: str
    """The class of a break's reason, `"fallback"` or `"raise"`."""
    message: str
    step: DraftStep | None


def of_break(error: SotError | None) -> Cause:
    """The cause of a graph break, from the error that SOT raised to itself.

    A branch on a tensor in the translated frame itself is the one break that raises nothing.
    """
    if error is None or error.kind == "DataDependencyControlFlowBreak":
        return stops.tensor_branch("paddle")
    message = error.message
    operands = _operands_of_users_call(error.step) if error.step else []
    if any(text.endswith(OPTIMIZER) for text in operands):
        return stops.OPTIMIZER
    if any(text.partition(" of Tensor(")[0] == "backward" for text in operands):
        return stops.BACKWARD
    if error.kind == "fallback":
        return _unsupported(message)
    if re.search(r"\bprint\b", message):
        return stops.PRINT
    if re.search(r"(run_|Tensor\.)backward\b", message):
        return stops.BACKWARD
    if _TENSOR_READ.search(message):
        return stops.TENSOR_VALUE
    kind = _WORD_BREAK.sub("-", error.kind.removesuffix("Break")).lower()
    return Cause(kind, wording.sentence(message))


def of_break_behind(root: SotError) -> Cause | None:
    """The break, if any, that made a whole frame fall back."""
    if root.kind not in ("fallback", "raise"):
        return of_break(root)
    is_branch = root.step is not None and "JUMP" in root.step.opname
    cannot_resume = _IN_TRY.search(root.message) or _IN_CLOSURE in root.message
    return of_break(None) if is_branch and cannot_resume else None


def of_fallback(function: str, last: SotError) -> Cause:
    if last.kind == "raise":
        return stops.uncaught(function)
    if "FOR_ITER" in last.message:
        return stops.break_inside("loop", function)
    if _IN_TRY.search(last.message):
        return stops.break_inside("try", function)
    if _IN_CLOSURE in last.message:
        return Cause(
            "break-in-closure",
            "Paddle cannot resume after a break in a function that shares variables with another, "
            f"so {function} runs uncompiled.",
            "Pass those variables as arguments.",
            edits_line=True,
        )
    cause = _unsupported(last.message)
    return cause._replace(reason=f"{function} runs uncompiled. {cause.reason}")


def of_own_model(function: str) -> Cause:
    return Cause(
        "paddle-source",
        f"Paddle does not start translating in its own files, so {function} runs uncompiled.",
        "Call the model from a function of yours, and give that to to_static.",
    )


def of_protected_code(function: str) -> Cause:
    return Cause(
        "try-or-with",
        f"On this Python, Paddle passes over a function with a try or with block, so {function} "
        "runs uncompiled.",
        "Move the block to the caller, outside to_static.",
        edits_line=True,
    )


def of_small_graph(size: int, minimum: int) -> Cause:
    return Cause(
        "small-graph",
        f"The graph from here is below MIN_GRAPH_SIZE ({size} of {minimum} ops), so it runs "
        "uncompiled.",
        "Set the environment variable MIN_GRAPH_SIZE lower, then use --fresh.",
    )


def of_forced_graph() -> Cause:
    return Cause("forced", "An environment variable makes the graph from here run uncompiled.")


def of_uncacheable(function: str) -> Cause:
    return Cause("uncacheable", f"{function} cannot be cached, so it runs uncompiled.")


def of_time_limit(function: str) -> Cause:
    return Cause(
        "time-limit",
        f"Paddle's limit on compile time is used up, so calls of {function} that match none of "
        "its graphs run uncompiled.",
    )


def _unsupported(message: str) -> Cause:
    if _WITH.search(message):
        return Cause("with-block", "Paddle does not translate a with block.")
    if "exception handling" in message:
        return Cause("exception", "On this Python, Paddle does not translate raise or except.")
    return Cause("unsupported", wording.sentence(message))


def _operands_of_users_call(step: DraftStep) -> list[str]:
    """The value stack of the user's call that led to a step in a library.

    Decorators hide the library's methods, but the call still shows them.
    """
    call = next((it for it in step.outwards() if not it.location.library), step)
    return [] if call is step else [it.text for it in call.stack or ()]
