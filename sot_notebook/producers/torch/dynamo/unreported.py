"""Works out the breaks and skipped frames that older versions of Dynamo do not report."""

from collections.abc import Callable
from types import CodeType
from typing import Any

import torch

from sot_notebook.producers.torch import versions
from sot_notebook.support.frames import calling_frame
from sot_notebook.support.patches import Patches, Watching

_ENDS_ATTEMPT = ("SkipFrame", "SpeculationRestartAnalysis")


class UnloggedBreaks:
    """Gives `tell` a message for each break, in the form that later versions log."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self._refusal: BaseException | None = None
        """The latest `Unsupported` of the translated frame's current step."""
        self._logged = ""

    def attach(self, patches: Patches) -> None:
        patches.watch(versions.break_logger(), "Breaks", self._logging)
        patches.watch("torch._dynamo.exc:Unsupported.__init__", "Breaks", self._refusing)

    def step_ended(self, error: BaseException | None) -> None:
        """A step of the translated frame itself has ended. Dynamo recovers from some refusals."""
        refusal, logged, self._refusal, self._logged = self._refusal, self._logged, None, ""
        if error is None:
            # An assignment is logged in the second attempt, and was refused in the first.
            if logged and not logged.startswith("STORE_ATTR"):
                self._tell(logged)
        elif error is refusal or type(error).__name__ in _ENDS_ATTEMPT:
            message = "\n".join(_root_first(refusal)) or logged
            in_loop = "in a for/while loop" in str(error) or "in loop" in str(error)
            if message:
                self._tell(message + "\ngraph break in loop" * in_loop)

    def _logging(self, *args: Any, reason: str, **kwargs: Any) -> Watching:
        self._logged = reason
        yield

    def _refusing(self, error: BaseException, *args: Any, **kwargs: Any) -> Watching:
        self._refusal = error
        yield


def watch_skips(patches: Patches, tell: Callable[[CodeType, str], None]) -> None:
    """Give `tell` each frame that a setting keeps from being translated, with the reason."""

    def returning(*args: object, **kwargs: object) -> Watching:
        caller = calling_frame()
        facts = caller.f_locals if "is_skipfile" in caller.f_code.co_varnames else {}
        if facts and not (facts["is_skipfile"] or facts["has_started_execution"]):
            if torch._dynamo.config.disable:
                tell(facts["frame"].f_code, "tracing is disabled")
            elif torch._C._len_torch_dispatch_stack():
                tell(facts["frame"].f_code, "dispatch mode")
        yield

    patches.watch("torch._dynamo.types:ConvertFrameReturn.__init__", "Skipped functions", returning)


def _root_first(error: BaseException | None) -> list[str]:
    is_refusal = isinstance(error, torch._dynamo.exc.Unsupported)
    return [*_root_first(error.__cause__), str(error)] if error and is_refusal else []
