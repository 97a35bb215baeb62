"""Writes the CPU kernel for an expression.

A kernel works through pieces of rows, each small enough to stay in the first-level cache. It goes
over a piece in stages, one loop each, and keeps on the stack the values that a later stage needs.
A stage ends where one of NumPy's loops has to be called, or where a chain of operations gets long.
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
_LONGEST_CHAIN = 8
"""Each link waits for the one before. A processor overlaps elements only if chains are short."""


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


def write(expression: Expression, layouts: Sequence[Layout], summed: bool) -> Source:
    """If `summed`, the result has one element per piece: the sum of its values."""
    (result,) = expression.outputs
    body = _Body(expression, layouts)
    loops = [(call.function, body.dtypes[call.name]) for call in body.calls]
    arrays = [v for v, how in zip(expression.inputs, layouts, strict=True) if how != Layout.NUMBER]
    first_loop = len(arrays) + 1

    setup = [
        f"{value.name}_data = elements(addresses[{position}], {_stored(value.dtype)})"
        for position, value in enumerate(arrays)
    ]
    setup.append(f"result = elements(addresses[{len(arrays)}], {_stored(result.dtype)})")
    kept = body.kept() + [result.name] * summed
    setup += (f"{name}_kept = scratch({_stored(body.dtypes[name])})" for name in kept)
    piece = list(_read_once(expression, layouts))
    for stage in range(body.stage(result.name) + 1):
        lines = body.loop(stage, kept)
        if stage == body.stage(result.name) and not summed:
            lines.append(f"result[start + i] = {result.name}")
        if lines:
            piece += "for i in range(count):", *(f"    {line}" for line in lines)
        piece += (
            f"numpy_map(addresses[{loop}], {call.argument}_kept, {call.name}_kept, count)"
            for loop, call in enumerate(body.calls, first_loop)
            if body.stage(call.argument) == stage
        )
    if summed:
        loop = first_loop + len(loops)
        piece.append(f"result[piece] = numpy_sum(addresses[{loop}], {result.name}_kept, count)")
        loops.append(("add", result.dtype))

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
    """The expression's assignments, sorted into stages, without the calls of NumPy's loops."""

    def __init__(self, expression: Expression, layouts: Sequence[Layout]) -> None:
        self.calls: list[_Call] = []
        self.dtypes: dict[str, DType] = {}
        self._loads = {
            value.name: f"{value.name}_data[{_INDEXES[layout]}]"
            for value, layout in zip(expression.inputs, layouts, strict=True)
            if layout in _INDEXES
        }
        self._assignments: dict[str, ast.expr] = {}
        self._depths: dict[str, int] = {}
        """How many operations, one after another, each computed value has to wait for."""
        for step, line in zip(expression.steps, expression.lines(), strict=True):
            self._dtype = step.result.dtype
            self._assign(step.result.name, self.visit(_parse(line.partition(" = ")[2])))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        function = ast.unparse(node.func)
        if function not in FUNCTIONS:
            return node
        name = f"{function}_{len(self.calls)}"
        call = _Call(name, function, f"{name}_of")
        self.calls.append(call)
        self._assign(call.argument, node.args[0])
        self.dtypes[name] = self._dtype
        self._depths[name] = (self.stage(call.argument) + 1) * _LONGEST_CHAIN - 1
        return ast.Name(name)

    def _assign(self, name: str, value: ast.expr) -> None:
        self._assignments[name], self.dtypes[name] = value, self._dtype
        self._depths[name] = max(self._depths.get(read, -1) for read in _names(value)) + 1

    def stage(self, name: str) -> int:
        return self._depths[name] // _LONGEST_CHAIN

    def kept(self) -> list[str]:
        """The values that outlive the loop which computes them."""
        names = [call.argument for call in self.calls]
        for name, value in self._assignments.items():
            computed = (read for read in _names(value) if read in self._depths)
            names += (read for read in computed if self.stage(read) < self.stage(name))
        return list(dict.fromkeys(names))

    def loop(self, stage: int, kept: Sequence[str]) -> list[str]:
        due = {name: of for name, of in self._assignments.items() if self.stage(name) == stage}
        reads = dict.fromkeys(read for of in due.values() for read in _names(of) if read not in due)
        return [
            *(f"{read} = {self._loads[read]}" for read in reads if read in self._loads),
            *(f"{read} = {read}_kept[i]" for read in reads if read in kept),
            *(f"{name} = {ast.unparse(value)}" for name, value in due.items()),
            *(f"{name}_kept[i] = {name}" for name in due if name in kept),
        ]


def _parse(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _names(value: ast.expr) -> list[str]:
    return [node.id for node in ast.walk(value) if isinstance(node, ast.Name)]
