"""Why a graph ends or code runs untranslated. docs/reference/breaks.md is generated from this."""

from dataclasses import dataclass
from enum import Enum


@dataclass(frozen=True, slots=True)
class Explanation:
    text: str
    """A sentence; `{}` stands for the thing concerned."""
    hint: str
    expected: bool = False
    """Whether it is part of any training script, and so nothing to fix."""
    fallback: bool = False
    """Whether Python code runs untranslated, as opposed to one operation."""


class Reason(Enum):
    """Each cause of a graph break or a fallback, with its explanation and its hint."""

    TENSOR_BRANCH = Explanation("Branches on tensor data.", "paddle.where would keep one graph.")
    TENSOR_VALUE = Explanation(
        "Reads tensor data into Python ({}).",
        "Keep the value as a tensor, or read it after the translated function returns.",
    )
    OP_RAISED = Explanation(
        "The tensor operation {} raised.",
        "The graph ends before it, so the error has its own line.",
    )
    PYLAYER = Explanation(
        "Applies a PyLayer, whose forward and backward run eagerly.",
        "Built-in operations would stay in the graph.",
    )
    LIBRARY_CALL = Explanation(
        "Calls {}, whose effects the translator does not know.",
        "Make the call outside the translated function and pass its result in.",
    )
    UNMODELLED = Explanation(
        "Uses {}, which the translator does not model.",
        "Tensors, scalars, lists, tuples, dicts, sets and Python classes stay in one graph.",
    )
    PATCHED_METHOD = Explanation(
        "The tensor operation {} calls a method that was patched onto Tensor.",
        "Restore the method before calling translated code.",
    )
    RAISES = Explanation(
        "{} raises an error that only Python can word.", "It runs for real and reaches its handler."
    )
    FINALIZER = Explanation(
        "Makes a {}, whose __del__ must run at the right moment.",
        "Make it outside the translated function, or use a context manager.",
    )
    REQUESTED = Explanation(
        "psdb.breakgraph() asked for a break.", "Remove the call to join the graphs."
    )

    BACKWARD = Explanation(
        "Runs the backward pass.", "It follows the forward graph.", expected=True
    )
    OPTIMIZER = Explanation("Calls {}.", "Updates run between graphs.", expected=True)
    PRINT = Explanation("Prints.", "Output happens between graphs.", expected=True)
    DATA = Explanation(
        "Takes the next item from a {}.", "Data is loaded between graphs.", expected=True
    )
    SET_UP = Explanation("Runs {}.", "Set-up runs between graphs.", expected=True)
    BULK = Explanation(
        "Goes through a {} that is long or keeps growing.",
        "Python does that faster than guards could check it.",
        expected=True,
    )

    STATIC_CALL = Explanation(
        "Calls a to_static function from a cell.",
        "Never reported: the function keeps its own cache, so its guards outlive the cell.",
        expected=True,
    )

    NOT_TO_STATIC = Explanation(
        "{} is marked not_to_static.", "It runs eagerly, as asked.", expected=True, fallback=True
    )
    SWITCHED_OFF = Explanation(
        "enable_to_static(False) is in force, so {} runs natively.",
        "enable_to_static(True) translates it again.",
        expected=True,
        fallback=True,
    )
    FALLBACK_REQUESTED = Explanation(
        "psdb.fallback() asked for the rest of this function to run natively.",
        "Remove the call to translate it.",
        fallback=True,
    )
    HOT_LOOP = Explanation(
        "This loop does no tensor work, so the rest of {} runs natively.",
        "If tensor work follows it, move the loop into a function of its own.",
        expected=True,
        fallback=True,
    )
    BREAK_IN_LOOP = Explanation(
        "This breaks the graph at every turn of a loop with little tensor work, so {} now runs "
        "natively.",
        "Resuming after each break cost more than the graphs saved. Without the break, the loop "
        "would be one graph.",
        fallback=True,
    )
    RECURSION = Explanation(
        "{} recurses deeply or without tensor work, so it runs natively.",
        "A loop would be translated.",
        fallback=True,
    )
    CACHE_LIMIT = Explanation(
        "The cache is full, so the rest runs natively: {}.",
        "If it has only a few more values, raise paddle.jit.sot.limits.cache_entries.",
        fallback=True,
    )
    NEEDS_FRAME = Explanation(
        "Code that names {} needs its own frame, so it runs natively.",
        "Move that into a function of its own.",
        fallback=True,
    )
    UNSUPPORTED_SYNTAX = Explanation(
        "Code that uses {} runs natively.",
        "Move the tensor work into a function without it.",
        fallback=True,
    )
    GENERATOR = Explanation(
        "{} is a generator that its caller drives, so it runs natively.",
        "Translate the function that consumes it, or the functions that it calls.",
        fallback=True,
    )
    UNKNOWN_PYTHON = Explanation(
        "The translator does not know {}, so everything runs natively.",
        "Use CPython 3.10 to 3.15.",
        fallback=True,
    )
    INTERNAL = Explanation(
        "The recorder failed ({}), so the rest of this function runs natively.",
        "The result is unaffected. This is a bug in sot_notebook.",
        fallback=True,
    )

    @property
    def kind(self) -> str:
        return self.name.lower().replace("_", "-")

    @classmethod
    def of(cls, kind: str) -> "Reason":
        return cls[kind.upper().replace("-", "_")]


class Break(Exception):
    """Ends the segment before the current action, which then runs for real.

    It must be raised before the action has had any effect. Without a reason it is a cut: a
    boundary that costs the user nothing, such as the next turn of a long loop.
    """

    def __init__(self, reason: Reason | None, subject: str = "") -> None:
        self.reason = reason
        self.subject = subject
