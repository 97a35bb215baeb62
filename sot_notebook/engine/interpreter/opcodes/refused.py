"""Opcodes that make their whole code object run natively."""

from sot_notebook.engine.interpreter.opcodes.table import REFUSED

_BY_SYNTAX = {
    "async": "ASYNC_GEN_WRAP BEFORE_ASYNC_WITH END_ASYNC_FOR GET_AITER GET_ANEXT GET_AWAITABLE "
    "SETUP_ASYNC_WITH",
    "except*": "CHECK_EG_MATCH PREP_RERAISE_STAR",
    "import *": "IMPORT_STAR",
    "a template string": "BUILD_INTERPOLATION BUILD_TEMPLATE",
    "type parameters or except*": "CALL_INTRINSIC_2",
    "a class body": "LOAD_CLASSDEREF LOAD_FROM_DICT_OR_DEREF LOAD_FROM_DICT_OR_GLOBALS LOAD_LOCALS",
    "the interactive prompt": "PRINT_EXPR",
    "an opcode that the compiler never emits": "CACHE ENTER_EXECUTOR EXIT_INIT_CHECK "
    "INTERPRETER_EXIT RESERVED TRACE_RECORD",
}

for _syntax, _opnames in _BY_SYNTAX.items():
    REFUSED.update(dict.fromkeys(_opnames.split(), _syntax))
