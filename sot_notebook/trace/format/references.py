"""Checks the fields of a decoded run that point into others, which their types cannot do."""

import base64
import math

from sot_notebook.trace.comparison import ComparisonRecord
from sot_notebook.trace.fingerprint import (
    POOLED,
    TWO_SIDED,
    FingerprintRecord,
    Summary,
    projection_counts,
)
from sot_notebook.trace.format.decoding import damaged
from sot_notebook.trace.numerics import Numerics
from sot_notebook.trace.run import Saved
from sot_notebook.trace.script import Script
from sot_notebook.trace.translation import Translation


def check_references(run: Saved) -> None:
    match run:
        case Script():
            check_references(run.translation)
        case Translation():
            for code in {step.code for step in run.steps}:
                _check_index(code, len(run.codes), "Step.code", "codes")
            for cause in {each.cause for each in run.recompiles if each.cause is not None}:
                _check_index(cause, len(run.recompiles), "Recompile.cause", "recompiles")
        case Numerics():
            if run.parts_at is not None:
                _check_index(run.parts_at, len(run.comparison), "Numerics.parts_at", "comparison")
            if not all(pair.reference or pair.low for pair in run.comparison):
                raise damaged("a row of Compared has neither a reference nor a low tensor")
        case FingerprintRecord():
            _check_fingerprint(run)
        case ComparisonRecord():
            if run.parts_at is not None:
                _check_index(run.parts_at, len(run.pairs), "ComparisonRecord.parts_at", "pairs")


def _check_fingerprint(run: FingerprintRecord) -> None:
    for position, entry in enumerate(run.entries):
        for index in (*entry.inputs, *([] if entry.subject is None else [entry.subject])):
            _check_index(index, position, f"entry {position}", "the entries before it")
        blocks, each = projection_counts(math.prod(entry.summary.shape))
        _check_summary(entry.summary, blocks * each)
    for totals in run.totals:
        for summary in filter(None, (totals.loss, totals.gradients, totals.weights)):
            _check_summary(summary, POOLED)
    if run.log == "checker" and len(run.numerics.hits if run.numerics else ()) != len(run.entries):
        raise damaged("its entries and the checker's figures differ in number")


def _check_summary(summary: Summary, count: int) -> None:
    if any(length < 0 for length in summary.shape):
        raise damaged(f"a tensor's shape is {[*summary.shape]}")
    for text, wanted in ((summary.projections, count), (summary.two_sided, TWO_SIDED**2)):
        try:
            size = len(base64.b64decode(text, validate=True))
        except ValueError:
            raise damaged(f"the projections {text!r:.40} are not base64") from None
        if size not in (0, 4 * wanted, 8 * wanted):
            raise damaged(f"a tensor of shape {[*summary.shape]} has {size} bytes of projections")


def _check_index(index: int, length: int, field: str, target: str) -> None:
    if not 0 <= index < length:
        raise damaged(f"{field} refers to item {index} of {target}, which has {length}")
