"""Forward and backward events in, verdicts out. Nothing here knows a framework.

A producer implements `Framework`, gets a `Monitor` from `Diagnoser.monitor`, and reports to it.
It may leave out what it cannot see: verdicts then become fewer or vaguer, not wrong.
"""

from sot_notebook.diagnosis.diagnoser import Diagnoser
from sot_notebook.diagnosis.events import Call, Failure, Framework, GradNode
from sot_notebook.diagnosis.monitor import Monitor
from sot_notebook.diagnosis.passes import BackwardPass

__all__ = ["BackwardPass", "Call", "Diagnoser", "Failure", "Framework", "GradNode", "Monitor"]
