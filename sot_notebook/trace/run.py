"""The three kinds of run that can be shown, saved and loaded."""

from typing import TypeAlias

from sot_notebook.trace.backward import Diagnosis
from sot_notebook.trace.numerics import Numerics
from sot_notebook.trace.script import Script
from sot_notebook.trace.translation import Translation

Run: TypeAlias = Translation | Diagnosis | Numerics

Saved: TypeAlias = Run | Script
"""What a trace file can hold."""
