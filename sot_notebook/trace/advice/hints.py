"""What to do about a value that makes a compiler start again."""

import re
from typing import Literal, TypeAlias

from sot_notebook.trace.advice.changes import Change, classify
from sot_notebook.trace.translation import FailedGuard

CompilerName: TypeAlias = Literal["engine", "paddle", "paddle-full-graph", "torch"]

_PAD = "Each size gets its own graph. Pad the inputs to a few fixed sizes"
_WHILE_FIXED = {
    Change.LEARNING_RATE: "Give the optimizer its rate as a tensor, such as lr=torch.tensor(1e-3). "
    "A scheduler then changes it in place.",
    Change.IDENTITY: "Each object gets its own graph. If it is made for each call, make it once.",
    Change.KEYS: "Each set of keys gets its own graph. Keep the keys the same in every call.",
    Change.LENGTH: "Each length gets its own graph. Stack the items into one tensor, or keep the "
    "container outside the compiled function.",
    Change.STRING: "Each string gets its own graph. If there are many, use them outside the "
    "compiled function.",
    Change.NUMBER: "Each value gets its own graph. If there are many, use them outside the "
    "compiled function.",
    Change.SIZE: f"{_PAD}.",
    Change.RANK: "Each number of dimensions gets its own graph.",
    Change.BRANCH: "The code branches on this, and each side gets its own graph.",
    Change.DTYPE: "Each dtype gets its own graph. Cast the inputs to one to save a compile.",
}
_INPUT_SPEC = f"{_PAD}, or give to_static an input_spec with None for that dimension."
_FOR_COMPILER: dict[tuple[CompilerName, Change], str] = {
    ("torch", Change.SIZE): f"{_PAD}, or let the size be dynamic: leave out dynamic=False, and do "
    "not loop over it in Python.",
    ("torch", Change.SIZE_ONE): "Sizes 0 and 1 always get a graph of their own. Pad to 2 to save "
    "this compile.",
    ("paddle-full-graph", Change.SIZE): _INPUT_SPEC,
    ("paddle-full-graph", Change.SIZE_ONE): _INPUT_SPEC,
}
_AS_TENSOR = "Each value gets its own graph. Pass it as a tensor, or keep it in one."
_MARK_DYNAMIC = " torch._dynamo.mark_dynamic on the first input would save this compile."
_OPERATOR = r"[-+*/%]"


def hint_for(guard: FailedGuard, compiler: CompilerName, is_fixed: bool = True) -> str:
    """The advice for a failed guard, or nothing if none fits.

    `is_fixed` says that the new graph also admits only one value.
    """
    change = classify(guard)
    if not is_fixed and change in (Change.SIZE, Change.NUMBER, Change.STRING):
        saving = _MARK_DYNAMIC * (compiler == "torch" and change is Change.SIZE)
        return f"The {'size' if change is Change.SIZE else 'value'} is dynamic from now on.{saving}"
    # The engine fixes a number that has changed only if Python itself needs its value.
    if change is Change.NUMBER and compiler != "engine" and _only_enters_arithmetic(guard):
        return _AS_TENSOR
    return _FOR_COMPILER.get((compiler, change), _WHILE_FIXED.get(change, ""))


def _only_enters_arithmetic(guard: FailedGuard) -> bool:
    """Whether a tensor could take the number's place on the line that read it."""
    line = guard.location.line.replace('"', "'") if guard.location else ""
    name = rf"(?<![\w.]){re.escape(guard.subject)}(?!\w)"
    computes = re.search(rf"{_OPERATOR}=?\s*{name}|{name}\s*{_OPERATOR}", line)
    selects = re.search(rf"(\[|\brange\(|^(el)?if |^while )[^\]]*{name}", line)
    return bool(computes and not selects)
