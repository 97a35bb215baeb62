"""Tells whether `where` could replace a branch on tensor data, by reading the branch's source."""

import ast
import itertools
import linecache
import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from sot_notebook.trace.location import Location
from sot_notebook.trace.translation import Local

_Shape: TypeAlias = frozenset[str]
"""The shapes that a value is broadcast from, or the names of values whose shapes are unknown."""

_RESULT = "<result>"
_SIZES = re.compile(r"(?:Tensor|Parameter)\(\w+\[(.*)\]\)")
_NUMBER = re.compile(r"-?[\d.]+(e[+-]\d+)?")
_ELEMENTWISE = frozenset(
    ("abs", "clamp", "clip", "cos", "exp", "gelu", "log", "maximum", "minimum", "nan_to_num", "neg",
     "ones_like", "pow", "relu", "sigmoid", "silu", "sin", "sqrt", "square", "tanh", "zeros_like")
)  # fmt: skip
_REDUCTIONS = frozenset(("max", "mean", "min", "norm", "std", "sum"))
_MODULES = frozenset(("F", "paddle", "torch"))


class _NotElementwiseError(Exception):
    """The code may change a shape, or does more than compute."""


def fits_where(branch: Location, variables: Iterable[Local] | None) -> bool:
    """Whether both arms are known to give values of one shape, and to do nothing else."""
    shapes = {each.name: _shape_of_text(each.name, each.value.text) for each in variables or ()}
    try:
        statement, *rest = _statements_from(branch)
        if not isinstance(statement, ast.If):
            choices = [node for node in ast.walk(statement) if isinstance(node, ast.IfExp)]
            return bool(choices) and all(
                _shape(each.body, shapes) == _shape(each.orelse, shapes) for each in choices
            )
        returns = any(isinstance(node, ast.Return) for node in ast.walk(statement))
        first, second = (
            _run([*arm, *(rest if returns else ())], shapes)
            for arm in (statement.body, statement.orelse)
        )
    except (SyntaxError, ValueError, _NotElementwiseError):
        return False
    names = [_RESULT] if returns else first.keys() | second.keys()
    return all(_known(name, first) == _known(name, second) for name in names)


def _statements_from(start: Location) -> list[ast.stmt]:
    """The statement on that line, and the rest of its block."""
    lines = linecache.getlines(start.filename)[start.lineno - 1 :]
    margin = lines[0][: len(lines[0]) - len(lines[0].lstrip())] if lines else ""
    block = itertools.takewhile(lambda line: line.startswith(margin) or not line.strip(), lines)
    return ast.parse(re.sub(r"\Aelif\b", "if", textwrap.dedent("".join(block)))).body


def _run(statements: Sequence[ast.stmt], before: dict[str, _Shape]) -> dict[str, _Shape]:
    shapes = dict(before)
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], value):
                shapes[name] = _shape(value, shapes)
            case ast.AugAssign(ast.Name(name) as target, operator, value):
                shapes[name] = _shape(ast.BinOp(target, operator, value), shapes)
            case ast.Return(ast.expr() as value):
                return {_RESULT: _shape(value, shapes)}
            case _:
                raise _NotElementwiseError
    return shapes


def _shape(node: ast.expr, shapes: dict[str, _Shape]) -> _Shape:
    match node:
        case ast.Constant(int() | float()):
            return frozenset()
        case ast.Name() | ast.Attribute():
            return _known(ast.unparse(node), shapes)
        case ast.UnaryOp(_, operand):
            return _shape(operand, shapes)
        case ast.BinOp(left, operator, right) if not isinstance(operator, ast.MatMult):
            return _shape(left, shapes) | _shape(right, shapes)
        case ast.Call(ast.Attribute(owner, name), arguments, keywords):
            is_module = ast.unparse(owner).partition(".")[0] in _MODULES
            operands = arguments if is_module else [owner, *arguments]
            if name in _REDUCTIONS and len(operands) == 1 and not keywords:
                return frozenset()
            if name in _ELEMENTWISE:
                return frozenset().union(*(_shape(operand, shapes) for operand in operands))
    raise _NotElementwiseError


def _known(name: str, shapes: dict[str, _Shape]) -> _Shape:
    return shapes.get(name, frozenset([name]))


def _shape_of_text(name: str, text: str) -> _Shape:
    if match := _SIZES.fullmatch(text):
        return frozenset([match[1]] if match[1] else [])
    return frozenset([] if _NUMBER.fullmatch(text) else [name])
