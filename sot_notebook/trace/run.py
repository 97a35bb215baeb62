"""The kinds of run that can be shown, saved and loaded."""

from typing import TypeAlias

from sot_notebook.trace.backward import Diagnosis
from sot_notebook.trace.comparison import ComparisonRecord
from sot_notebook.trace.fingerprint import FingerprintRecord
from sot_notebook.trace.numerics import Numerics
from sot_notebook.trace.script import Script
from sot_notebook.trace.translation import Translation

Run: TypeAlias = Translation | Diagnosis | Numerics | FingerprintRecord | ComparisonRecord

Saved: TypeAlias = Run | Script
"""What a trace file can hold."""
