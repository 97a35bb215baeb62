"""The text form of a run: verdict first, and the same on every execution of the same code."""

from sot_notebook.trace.backward import Diagnosis
from sot_notebook.trace.comparison import ComparisonRecord
from sot_notebook.trace.fingerprint import FingerprintRecord
from sot_notebook.trace.run import Run
from sot_notebook.trace.translation import Translation
from sot_notebook.widgets.text.backward import diagnosis_lines
from sot_notebook.widgets.text.comparison import comparison_lines, fingerprint_lines
from sot_notebook.widgets.text.layout import printable
from sot_notebook.widgets.text.numerics import numerics_lines
from sot_notebook.widgets.text.translation import translation_lines


def render(run: Run) -> str:
    if isinstance(run, Translation):
        lines = translation_lines(run)
    elif isinstance(run, Diagnosis):
        lines = diagnosis_lines(run)
    elif isinstance(run, FingerprintRecord):
        lines = fingerprint_lines(run)
    elif isinstance(run, ComparisonRecord):
        lines = comparison_lines(run)
    else:
        lines = numerics_lines(run)
    return "\n".join(printable(line).rstrip() for line in lines)
