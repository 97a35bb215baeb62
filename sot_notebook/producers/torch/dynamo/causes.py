"""Puts Dynamo's reasons for stopping into the user's terms."""

import os
import re
import sys
from typing import Literal

import torch

from sot_notebook.producers.compiler import stops, wording
from sot_notebook.producers.compiler.capture import DraftStep
from sot_notebook.producers.compiler.stops import Cause

_EXPLANATION = re.compile(r"Explanation: (.*?)(?=\n  Hint:|\n\n|\Z)", re.DOTALL)
_HINT = re.compile(r"Hint: (.*?)(?=\n  Hint:|\n\n|\Z)", re.DOTALL)
_CONTEXT = re.compile(r"Developer debug context: (.*)")
_OPTIMIZERS = os.path.dirname(torch.optim.__file__) + os.sep


def is_exception(message: str) -> bool:
    """Whether this is the program's own exception, which Dynamo counts as a break."""
    return message.startswith("Observed exception")


def is_lack_of_ops(error: BaseException | None) -> bool:
    """Whether Dynamo is giving up on a frame because it has found no op in it."""
    is_skip = isinstance(error, torch._dynamo.exc.SkipFrame)
    return is_skip and bool(re.search("No ops traced|no content in function call", str(error)))


def of_break(message: str, step: DraftStep | None) -> Cause:
    """The cause of a graph break, from Dynamo's message.

    A message that wraps another starts with the one it wraps, which is the root cause.
    """
    title = message.partition("\n")[0]
    explanation, context = (
        match[1] if (match := pattern.search(message)) else ""
        for pattern in (_EXPLANATION, _CONTEXT)
    )
    hint = next((hint for hint in _HINT.findall(message) if "issue" not in hint), "")
    files = [context, *(it.location.filename for it in step.outwards())] if step else [context]
    if any(_OPTIMIZERS in text for text in files) or "`Optimizer." in explanation:
        return stops.OPTIMIZER
    if title.startswith("Data-dependent branching"):
        return stops.tensor_branch("torch")
    if re.search(r"Tensor\.(item|tolist|numpy)\(\)", title):
        return stops.TENSOR_VALUE
    if "backward()" in title:
        return stops.BACKWARD
    if "builtin" in title.lower() and re.search(r"\bprint\b", context):
        return stops.PRINT
    kind = re.sub(r"\W+", "-", title.lower()).strip("-")[:60]
    return Cause(kind, wording.sentence(explanation or title), hint and wording.sentence(hint))


def of_lost_code(skipped: str, message: str, step: DraftStep | None) -> Cause:
    """Why Dynamo could not resume after a break. `step` is in the translated frame itself."""
    if is_exception(message):
        return stops.uncaught(skipped)
    if block := _enclosing_block(message, step):
        return stops.break_inside(block, skipped)
    return Cause("cannot-resume", f"Translation cannot resume here, so {skipped} runs uncompiled.")


def of_failure(function: str, error: BaseException) -> Cause:
    """The cause of a fallback after an error that `suppress_errors` hides."""
    summary = wording.sentence(str(getattr(error, "inner_exception", error)).partition("\n")[0])
    return Cause("compile-error", f"{function} runs uncompiled, since compiling failed: {summary}")


def of_no_ops(function: str) -> Cause:
    return Cause(
        "no-ops",
        f"This call of {function} took a path with no tensor ops, so it runs uncompiled from now "
        "on, whichever path it takes.",
        "Take that path outside the compiled function.",
        edits_line=True,
    )


def of_original_method(name: str, calls_forward: bool) -> Cause:
    target = "forward" if calls_forward else name
    return Cause(
        "original-method",
        f"{name}() is a method of the original model, so it does not use the compiled one.",
        f"Compile in place: model.{target} = torch.compile(model.{target}).",
    )


def of_skip(function: str, reason: str) -> Cause | None:
    """Why a frame was not even looked at, where the user would want to know."""
    if "dispatch mode" in reason:
        return Cause(
            "dispatch-mode",
            f"{function} was called under a TorchDispatchMode, so it runs uncompiled from now on.",
            "torch.compiler.reset() lets it compile again.",
        )
    if "tracing is disabled" in reason:
        return Cause("disabled", f"Dynamo is switched off, so {function} runs uncompiled.")
    return None


def _enclosing_block(message: str, step: DraftStep | None) -> Literal["loop", "try", "with"] | None:
    if "\ngraph break in loop" in message:
        return "loop"
    if "GenericContextWrappingVariable" in message:
        return "with"
    if step is None or not step.handlers:
        return None
    listing = step.call.listing
    innermost = listing.location(step.handlers[-1].target + 2 * (sys.version_info >= (3, 11)))
    return "with" if innermost.line.startswith("with ") else "try"
