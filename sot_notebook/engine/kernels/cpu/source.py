"""Writes the CPU kernel for an expression.

A kernel works through pieces of rows, each small enough to stay in the first-level cache. It
loops over a piece once, and once more for each depth of calls to NumPy's loops. Arithmetic that
two of those loops need is done in both, which is quicker than storing it.
"""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sot_notebook.engine.kernels.cpu.loops import FUNCTIONS
from sot_notebook.engine.kernels.layouts import Layout
from sot_notebook.engine.kernels.scalar import Expression
from sot_notebook.engine.ops.dtypes import DType, bool_
from sot_notebook.engine.ops.reductions import PIECE

_INDEXES = {Layout.FULL: "start + i", Layout.ROW: "column + i"}


@dataclass(frozen=True, slots=True)
class Source:
    """`kernel(addresses, numbers, width, first, last)` computes a range of pieces.

    `addresses` holds those of the operand arrays, the result array, and then `loops`.
    """

    text: str
    loops: tuple[tuple[str, DType], ...]


@dataclass(frozen=True, slots=True)
class _Call:
    name: str
    function: str
    argument: str
    dtype: DType


def write(expression: Expression, layouts: Sequence[Layout], summed: bool) -> Source:
    """If `summed`, the result has one element per piece: the sum of its values."""
    (result,) = expression.outputs
    body = _Body(expression, layouts)
    loops = [(call.function, call.dtype) for call in body.calls]
    arrays = [v for v, how in zip(expression.inputs, layouts, strict=True) if how != Layout.NUMBER]
    first_loop = len(arrays) + 1

    setup = [
        f"{value.name}_data = elements(addresses[{position}], {_stored(value.dtype)})"
        for position, value in enumerate(arrays)
    ]
    setup.append(f"result = elements(addresses[{len(arrays)}], {_stored(result.dtype)})")
    piece = list(_read_once(expression, layouts))
    for depth in range(max(body.depths.values(), default=0)):
        due = [call for call in body.calls if body.depths[call.name] == depth + 1]
        piece += body.loop({f"{call.name}_in[i]": call.argument for call in due})
        for call in due:
            setup += (f"{call.name}_{end} = scratch({call.dtype.name})" for end in ("in", "out"))
            loop = f"addresses[{first_loop + body.calls.index(call)}]"
            piece.append(f"numpy_map({loop}, {call.name}_in, {call.name}_out, count)")
    if summed:
        setup.append(f"terms = scratch({result.dtype.name})")
        piece += body.loop({"terms[i]": result.name})
        piece.append(
            f"result[piece] = numpy_sum(addresses[{first_loop + len(loops)}], terms, count)"
        )
        loops.append(("add", result.dtype))
    else:
        piece += body.loop({"result[start + i]": result.name})

    lines = [
        "def kernel(addresses, numbers, width, first, last):",
        *(f"    {line}" for line in setup),
        f"    pieces_per_row = (width + {PIECE - 1}) // {PIECE}",
        f"    row, column = first // pieces_per_row, first % pieces_per_row * {PIECE}",
        "    for piece in range(first, last):",
        f"        start, count = row * width + column, min(width - column, {PIECE})",
        *(f"        {line}" for line in piece),
        "        column += count",
        "        if column == width:",
        "            row, column = row + 1, 0",
    ]
    return Source("\n".join(lines) + "\n", tuple(loops))


def _stored(dtype: DType) -> str:
    return "uint8" if dtype is bool_ else dtype.name


def _read_once(expression: Expression, layouts: Sequence[Layout]) -> Iterator[str]:
    """The operands that are the same all along a piece."""
    numbers = 0
    for value, layout in zip(expression.inputs, layouts, strict=True):
        if layout is Layout.NUMBER:
            yield f"{value.name} = {value.dtype.name}(numbers[{numbers}])"
            numbers += 1
        elif layout not in _INDEXES:
            yield f"{value.name} = {value.name}_data[{'row' if layout is Layout.COLUMN else 0}]"


class _Body(ast.NodeTransformer):
    """The expression's assignments, with the calls of NumPy's loops taken out of them."""

    def __init__(self, expression: Expression, layouts: Sequence[Layout]) -> None:
        self.calls: list[_Call] = []
        self.depths: dict[str, int] = {}
        """How many calls, one after another, each value has to wait for."""
        self._assignments: dict[str, ast.expr] = {}
        for value, layout in zip(expression.inputs, layouts, strict=True):
            if layout in _INDEXES:
                self._assign(value.name, _parse(f"{value.name}_data[{_INDEXES[layout]}]"))
        for step, line in zip(expression.steps, expression.lines(), strict=True):
            self._dtype = step.result.dtype
            self._assign(step.result.name, self.visit(_parse(line.partition(" = ")[2])))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        function = ast.unparse(node.func)
        if function not in FUNCTIONS:
            return node
        name = f"{function}_{len(self.calls)}"
        call = _Call(name, function, f"{name}_of", self._dtype)
        self.calls.append(call)
        self._assign(call.argument, node.args[0])
        self._assign(name, _parse(f"{name}_out[i]"))
        self.depths[name] = self.depths[call.argument] + 1
        return ast.Name(name)

    def _assign(self, name: str, value: ast.expr) -> None:
        self._assignments[name] = value
        self.depths[name] = max((self.depths.get(read, 0) for read in _names(value)), default=0)

    def loop(self, stores: dict[str, str]) -> list[str]:
        """One loop over a piece, with just the assignments that `stores` needs."""
        needed, lines = set(stores.values()), []
        for name, value in reversed(self._assignments.items()):
            if name in needed:
                needed.update(_names(value))
                lines.append(f"{name} = {ast.unparse(value)}")
        lines.reverse()
        lines += (f"{target} = {name}" for target, name in stores.items())
        return ["for i in range(count):", *(f"    {line}" for line in lines)]


def _parse(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _names(value: ast.expr) -> list[str]:
    return [node.id for node in ast.walk(value) if isinstance(node, ast.Name)]
