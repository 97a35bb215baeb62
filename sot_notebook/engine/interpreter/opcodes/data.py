"""Opcodes that shuffle the stack, apply operators, and build or take apart containers."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from sot_notebook.engine.interpreter import patterns, primitives
from sot_notebook.engine.interpreter.actions import (
    apply,
    bury,
    copy,
    pop,
    push,
    spread,
    swap,
)
from sot_notebook.engine.interpreter.bytecode import VERSION, Instruction
from sot_notebook.engine.interpreter.opcodes.table import Actions, Refusal, always, lowers

if TYPE_CHECKING:
    from sot_notebook.engine.interpreter.program import Program

_OPERATORS = {
    "+": ("ADD", "add"), "-": ("SUBTRACT", "sub"), "*": ("MULTIPLY", "mul"),
    "/": ("TRUE_DIVIDE", "truediv"), "//": ("FLOOR_DIVIDE", "floordiv"), "%": ("MODULO", "mod"),
    "**": ("POWER", "pow"), "@": ("MATRIX_MULTIPLY", "matmul"), "&": ("AND", "and"),
    "|": ("OR", "or"), "^": ("XOR", "xor"), "<<": ("LSHIFT", "lshift"), ">>": ("RSHIFT", "rshift"),
}  # fmt: skip
_COMPARISONS = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">": "gt", ">=": "ge"}
_BY_SYMBOL = {"[]": operator.getitem}
_CONVERSIONS = {1: str, 2: repr, 3: ascii}
_INTRINSICS: dict[str, Any] = {
    "INTRINSIC_UNARY_POSITIVE": operator.pos,
    "INTRINSIC_LIST_TO_TUPLE": tuple,
}

for _symbol, (_opname, _name) in _OPERATORS.items():
    _BY_SYMBOL[_symbol] = getattr(operator, f"__{_name}__")
    _BY_SYMBOL[f"{_symbol}="] = getattr(operator, f"__i{_name}__")
    always(f"BINARY_{_opname}", apply(_BY_SYMBOL[_symbol], 2))
    always(f"INPLACE_{_opname}", apply(_BY_SYMBOL[f"{_symbol}="], 2))

always("NOP EXTENDED_ARG NOT_TAKEN RESUME")
always("POP_TOP", pop)
always("DUP_TOP", copy(1))
always("DUP_TOP_TWO", copy(2), copy(2))
always("ROT_TWO", bury(2))
always("ROT_THREE", bury(3))
always("ROT_FOUR", bury(4))
always("UNARY_POSITIVE", apply(operator.pos, 1))
always("UNARY_NEGATIVE", apply(operator.neg, 1))
always("UNARY_INVERT", apply(operator.invert, 1))
always("UNARY_NOT", apply(operator.truth, 1), apply(operator.not_, 1))
always("LIST_TO_TUPLE", apply(tuple, 1))
always("GET_LEN", copy(1), apply(len, 1))
always("BINARY_SUBSCR", apply(operator.getitem, 2))
always("STORE_SUBSCR", bury(3), bury(3), apply(operator.setitem, 3), pop)
always("DELETE_SUBSCR", apply(operator.delitem, 2), pop)
always("BINARY_SLICE", apply(slice, 2), apply(operator.getitem, 2))
always("STORE_SLICE", apply(slice, 2), bury(3), bury(3), apply(operator.setitem, 3), pop)
always("FORMAT_SIMPLE", apply(format, 1))
always("FORMAT_WITH_SPEC", apply(format, 2))
always("MATCH_SEQUENCE", copy(1), apply(patterns.is_sequence, 1))
always("MATCH_MAPPING", copy(1), apply(patterns.is_mapping, 1))
always("COPY_DICT_WITHOUT_KEYS", copy(2), swap(2), apply(patterns.without_keys, 2))


@lowers("COPY", "SWAP", "ROT_N")
def shuffle(instruction: Instruction, program: Program) -> Actions:
    return [{"COPY": copy, "SWAP": swap, "ROT_N": bury}[instruction.opname](instruction.arg)]


@lowers("BINARY_OP")
def binary_operator(instruction: Instruction, program: Program) -> Actions:
    return [apply(_BY_SYMBOL[instruction.argrepr], 2)]


@lowers("TO_BOOL")
def to_bool(instruction: Instruction, program: Program) -> Actions:
    """A jump tests its own condition, so that a branch on data is one instruction."""
    after = instruction.next
    while after is not None and after.opname == "EXTENDED_ARG":
        after = after.next
    jumps = after is not None and after.opname in ("POP_JUMP_IF_TRUE", "POP_JUMP_IF_FALSE")
    return [] if jumps else [apply(operator.truth, 1)]


@lowers("COMPARE_OP")
def compare(instruction: Instruction, program: Program) -> Actions:
    comparison = apply(getattr(operator, _COMPARISONS[instruction.argval]), 2)
    coerced = VERSION >= (3, 13) and instruction.arg & 16
    return [comparison, *to_bool(instruction, program)] if coerced else [comparison]


@lowers("IS_OP")
def compare_identity(instruction: Instruction, program: Program) -> Actions:
    return [apply(operator.is_not if instruction.arg else operator.is_, 2)]


@lowers("CONTAINS_OP")
def contains(instruction: Instruction, program: Program) -> Actions:
    """item, container -- answer"""
    return [swap(2), apply(operator.contains, 2), *[apply(operator.not_, 1)] * instruction.arg]


@lowers("CALL_INTRINSIC_1")
def intrinsic(instruction: Instruction, program: Program) -> Actions:
    if instruction.depth is None:
        return []  # The StopIteration handler, which `bytecode` takes out of the table.
    if instruction.argrepr not in _INTRINSICS:
        what = "import *" if "STAR" in instruction.argrepr else f"the opcode {instruction.argrepr}"
        raise Refusal("unsupported-syntax", what, instruction)
    return [apply(_INTRINSICS[instruction.argrepr], 1)]


@lowers("BUILD_TUPLE", "BUILD_LIST", "BUILD_SET", "BUILD_STRING")
def build(instruction: Instruction, program: Program) -> Actions:
    return [apply(getattr(primitives, instruction.opname.lower()), instruction.arg)]


@lowers("BUILD_SLICE")
def build_slice(instruction: Instruction, program: Program) -> Actions:
    return [apply(slice, instruction.arg)]


@lowers("BUILD_MAP")
def build_dict(instruction: Instruction, program: Program) -> Actions:
    return [apply(primitives.build_dict, 2 * instruction.arg)]


@lowers("BUILD_CONST_KEY_MAP")
def build_keyed_dict(instruction: Instruction, program: Program) -> Actions:
    return [apply(primitives.build_keyed_dict, instruction.arg + 1)]


_ADDERS = {
    "LIST_APPEND": list.append, "LIST_EXTEND": primitives.extend_list, "SET_ADD": set.add,
    "SET_UPDATE": set.update, "DICT_UPDATE": primitives.update_dict,
}  # fmt: skip


@lowers(*_ADDERS)
def add_to_display(instruction: Instruction, program: Program) -> Actions:
    """container, ..., addition -- container, ..."""
    adder: Any = _ADDERS[instruction.opname]
    return [copy(instruction.arg + 1), swap(2), apply(adder, 2), pop]


@lowers("MAP_ADD")
def add_entry(instruction: Instruction, program: Program) -> Actions:
    """dict, ..., key, value -- dict, ..."""
    return [copy(instruction.arg + 2), bury(3), apply(operator.setitem, 3), pop]


@lowers("UNPACK_SEQUENCE")
def unpack(instruction: Instruction, program: Program) -> Actions:
    return [push(instruction.arg), push(None), apply(primitives.unpack, 3), spread]


@lowers("UNPACK_EX")
def unpack_with_star(instruction: Instruction, program: Program) -> Actions:
    after, before = divmod(instruction.arg, 256)
    return [push(before), push(after), apply(primitives.unpack, 3), spread]


@lowers("CONVERT_VALUE")
def convert(instruction: Instruction, program: Program) -> Actions:
    return [apply(_CONVERSIONS[instruction.arg], 1)]


@lowers("FORMAT_VALUE")
def format_value(instruction: Instruction, program: Program) -> Actions:
    """value, spec if there is one -- text"""
    count = 2 if instruction.arg & 4 else 1
    if conversion := _CONVERSIONS.get(instruction.arg & 3):
        return [swap(count), apply(conversion, 1), swap(count), apply(format, count)]
    return [apply(format, count)]


# 3.10 also pushes whether the pattern matched.
_MATCHED = [copy(1), push(None), apply(operator.is_not, 2)] if VERSION == (3, 10) else []
always("MATCH_KEYS", copy(2), copy(2), apply(patterns.match_keys, 2), *_MATCHED)


@lowers("MATCH_CLASS")
def match_class(instruction: Instruction, program: Program) -> Actions:
    """subject, class, keywords -- attributes or None"""
    return [push(instruction.arg), apply(patterns.match_class, 4), *_MATCHED]
