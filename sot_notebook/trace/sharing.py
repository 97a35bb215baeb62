"""What is taken out of a run before it leaves the kernel: folders, or the program's values."""

import re
from dataclasses import replace
from typing import Any

from sot_notebook.trace import backward, comparison, fingerprint, numerics, translation
from sot_notebook.trace.format.encoding import Edits
from sot_notebook.trace.location import Location
from sot_notebook.trace.run import Run

HIDDEN = "…"
_NOTE = "Values were left out when this run was saved."
_LITERAL = re.compile(
    r"""
      (?<!\w) [bfr]{0,2} (?: '(?:[^'\\\n]|\\.)*'? | "(?:[^"\\\n]|\\.)*"? )  # may be cut short
    | (?<![\w.]) \.?\d [\w.]* (?: (?<=e) [+-]\d+ )?
    """,
    re.VERBOSE,
)
_SUBSCRIPT = re.compile(r"(?<=[\w\])])\[[^\[\]]*\]")
# Where functions are singular, where `exp` overflows each float type, and the ignored label.
_MATHEMATICAL = frozenset(("0", "1", "11.1", "88.7", "709.8", "100"))
_TENSOR = re.compile(r"Tensor\(\w+\[[\d, ]*\]\)")
_PLAIN_FINDINGS = {
    "raises": "led to an exception",
    "nonfinite": "produced NaN or Inf",
    "nograd": "got no gradient",
}
_PLAIN_WARNINGS = {
    "no-gradient": "An optimizer holds parameters that never get a gradient.",
    "zero-gradient": "A gradient is exactly zero in every step.",
    "not-updated": "Parameters get gradients and do not change.",
    "not-cleared": "Gradients carry over from one optimizer step into the next.",
    "diverging": "The loss or the gradient norm grew by orders of magnitude.",
    "vanishing": "Early layers get gradients many orders of magnitude below late ones.",
    "loss-input": "A loss that takes logits or log-probabilities is given probabilities.",
    "broadcast": "A prediction and its target broadcast to a table of all pairs.",
    "mode": "Training runs in eval mode, or validation with dropout on.",
    "ranks-differ": "The replicas of a parameter drift apart.",
}


def _without_folder(location: Location) -> Location:
    # A cell's file name holds the kernel's process id, so it would differ on every run.
    return replace(location, filename=location.label)


def _literals(*names: str) -> Any:
    """An edit that hides the strings and numbers in the named text fields."""
    return lambda record: replace(
        record, **{name: _LITERAL.sub(HIDDEN, getattr(record, name)) for name in names}
    )


def _exception(text: str | None) -> str | None:
    return text and re.split(r"[(:]", text, maxsplit=1)[0] + f"({HIDDEN})"


def _value(value: translation.Value) -> translation.Value:
    text = value.text if _TENSOR.fullmatch(value.text) else HIDDEN
    return replace(value, text=text, origin=_LITERAL.sub(HIDDEN, value.origin))


def _entry(entry: translation.ExceptionEntry) -> translation.ExceptionEntry:
    cause, context = _exception(entry.cause), _exception(entry.context)
    return replace(entry, text=_exception(entry.text) or "", cause=cause, context=context)


def _failed_guard(guard: translation.FailedGuard) -> Any:
    return _literals("expression", "subject")(replace(guard, expected=HIDDEN, actual=HIDDEN))


def _finding(finding: backward.Finding) -> Any:
    # The message may quote an exception, whose text has no form that marks the values in it.
    message = (
        _PLAIN_WARNINGS.get(finding.kind) or f"{finding.node} {_PLAIN_FINDINGS[finding.kind]}."
    )
    return replace(finding, message=message, hint=_LITERAL.sub(_unless_mathematical, finding.hint))


def _unless_mathematical(literal: re.Match[str]) -> str:
    return literal[0] if literal[0].rstrip(".") in _MATHEMATICAL else HIDDEN


def _keys_in_hint(record: translation.Stop | translation.Recompile) -> Any:
    """Hide the dict keys in a hint.

    A hint for a compiler is fixed text around the name of a value, such as `table['key']`.
    """
    return replace(record, hint=_SUBSCRIPT.sub(f"[{HIDDEN}]", record.hint))


def _statistics(statistics: backward.Statistics) -> backward.Statistics:
    return replace(statistics, minimum=None, maximum=None, mean=None, norm=None)


def _checked(checked: numerics.Checked) -> numerics.Checked:
    unknown = float("nan")
    return replace(checked, maximum=unknown, minimum=unknown, mean=unknown)


def _summary(summary: fingerprint.Summary) -> fingerprint.Summary:
    # The projections of a small tensor give its elements away, and a number's checksum does.
    checksum = summary.checksum if any(length != 1 for length in summary.shape) else ""
    return fingerprint.Summary(summary.dtype, summary.shape, checksum, nonfinite=summary.nonfinite)


def _difference(first: comparison.Difference) -> Any:
    # Of a checker's log, the message quotes extremes.
    place, _, how = first.message.partition(": ")
    return replace(first, message=f"{place}: {_LITERAL.sub(HIDDEN, how)}")


def _comparison(run: comparison.ComparisonRecord) -> Any:
    message = _difference(run.first).message if run.first else run.message
    notes = tuple(re.sub(r"(?s)(ended with \w+).*", rf"\1({HIDDEN}).", it) for it in run.notes)
    return _noted(replace(run, message=message, notes=notes))


def _noted(run: Run) -> Any:
    return run if _NOTE in run.notes else replace(run, notes=(*run.notes, _NOTE))


def _run(run: translation.Translation | backward.Diagnosis | fingerprint.FingerprintRecord) -> Any:
    return _noted(replace(run, error=_exception(run.error)))


WITHOUT_FOLDERS: Edits = {Location: _without_folder}

WITHOUT_VALUES: Edits = {
    **WITHOUT_FOLDERS,
    translation.Value: _value,
    translation.ExceptionEntry: _entry,
    translation.Event: _literals("text"),
    translation.Guard: _literals("expression"),
    translation.FailedGuard: _failed_guard,
    translation.Graph: _literals("source"),
    translation.Kernel: _literals("source"),
    translation.Stop: lambda stop: _literals("reason")(_keys_in_hint(stop)),
    translation.Recompile: _keys_in_hint,
    translation.Raised: lambda raised: replace(raised, text=_exception(raised.text)),
    translation.Translation: _run,
    backward.Statistics: _statistics,
    backward.Finding: _finding,
    backward.Diagnosis: lambda run: _run(replace(run, timeline=None)),
    numerics.Checked: _checked,
    numerics.Compared: _literals("verdict"),
    numerics.Numerics: _noted,
    fingerprint.Summary: _summary,
    fingerprint.Entry: lambda entry: replace(entry, faint=()),
    fingerprint.FingerprintRecord: _run,
    comparison.Difference: _difference,
    comparison.ComparisonRecord: _comparison,
}
