"""What each opcode of CPython 3.10 to 3.15 is lowered to, or why it is refused."""

from sot_notebook.engine.interpreter.opcodes import calls, control, data, names, refused
from sot_notebook.engine.interpreter.opcodes.names import preamble
from sot_notebook.engine.interpreter.opcodes.table import Refusal, lower

__all__ = ["Refusal", "calls", "control", "data", "lower", "names", "preamble", "refused"]
