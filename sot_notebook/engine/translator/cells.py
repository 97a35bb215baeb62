"""Translating the statements of a cell."""

from collections import OrderedDict
from collections.abc import Mapping
from types import CodeType, FunctionType
from typing import Any

from sot_notebook.engine.interpreter.frame import Frame
from sot_notebook.engine.interpreter.primitives import MISSING
from sot_notebook.engine.interpreter.program import program_for
from sot_notebook.engine.translator import driver, stops
from sot_notebook.engine.translator.cache import Cache, clear_all

_STATEMENTS_KEPT = 512
_statements: OrderedDict[int, tuple[CodeType, Cache]] = OrderedDict()


def run_code(code: CodeType, globals: dict[str, Any], locals: Mapping[str, Any]) -> Any:
    """Like `eval` of a module's code, but translated, and cached by the identity of `code`."""
    program = program_for(code)
    if stops.runs_natively(program, full_graph=False):
        return eval(code, globals, locals)
    _statements[id(code)] = _, cache = _statements.pop(id(code), (code, Cache()))
    if len(_statements) > _STATEMENTS_KEPT:
        _statements.popitem(last=False)
    # Running a cell again often redefines its classes. That must not fill the cache for good.
    cache.make_room()
    eval("None", globals)  # Adds __builtins__, as running the code would.
    function = FunctionType(code, globals)
    return driver.run(Frame(program, function, [MISSING] * len(program.slots), locals), cache)


def forget() -> None:
    """Drop every cached translation."""
    clear_all()
