"""Writes the CPU kernel for a fusion.

A kernel works through pieces of rows, each small enough to stay in the first-level cache; one that
reduces rows takes them whole. It goes over a piece in stages, one loop each, and keeps on the stack
the values that a later stage needs. A stage ends where one of NumPy's loops has to be called, as
for `exp` or a sum, or where a chain of operations gets long.
"""

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from sot_notebook.engine.kernels.cpu.loops import FUNCTIONS
from sot_notebook.engine.kernels.fusion import (
    LONGEST_ROW,
    PIECE_SUM,
    ROW_MAX,
    ROW_SQUARES,
    ROW_SUM,
    Fusion,
    is_reduction,
)
from sot_notebook.engine.kernels.layouts import Layout
from sot_notebook.engine.kernels.scalar import Step, Value
from sot_notebook.engine.ops.dtypes import DType, bool_
from sot_notebook.engine.ops.reductions import PIECE

_INDEXES = {
    Layout.FULL: "start + i",
    Layout.ROW: "column + i",
    Layout.COLUMN: "row",
    Layout.SINGLE: "0",
    Layout.PIECE: "piece",
}
_REDUCERS = {
    ROW_SUM: ("add", "numpy_reduce({}, {}, count, 0.0)"),
    PIECE_SUM: ("add", "numpy_reduce({}, {}, count, 0.0)"),
    ROW_MAX: ("maximum", "numpy_reduce({}, {}, count, -math.inf)"),
    ROW_SQUARES: ("vecdot", "numpy_squares({}, {}, count)"),
}
_LONGEST_CHAIN = 8
"""Each link waits for the one before. A processor overlaps elements only if chains are short."""


@dataclass(frozen=True, slots=True)
class Source:
    """`kernel(task)` computes a range of pieces.

    `task` is words of 8 bytes: the width of a row, the first piece and the one after the last, the
    addresses of the operand arrays, of the result arrays and of `loops`, and then the numbers.
    """

    text: str
    loops: tuple[tuple[str, DType], ...]
    piece: int
    """The most elements in a piece."""


def write(fusion: Fusion) -> Source:
    piece = LONGEST_ROW if fusion.reduces_rows else PIECE
    body = _Stages(fusion)
    arrays = [(value.name, value.dtype) for value, _ in fusion.arrays()]
    arrays += ((f"out{n}", value.dtype) for n, value in enumerate(fusion.expression.outputs))
    words = iter(range(3, 1 << 16))
    setup = [
        *(f"{name}_data = elements(task[{next(words)}], {_stored(of)})" for name, of in arrays),
        *(f"{name}_{dtype.name} = task[{next(words)}]" for name, dtype in body.loops),
        *(
            f"{number.name} = {number.dtype.name}(reinterpret(task[{next(words)}], float64))"
            for number in fusion.numbers()
        ),
        *(f"{name}_kept = scratch({_stored(of)}, {piece})" for name, of in body.kept.items()),
    ]
    lines = [
        "def kernel(task):",
        "    use_widest_vectors()",
        "    width, first, last = task[0], task[1], task[2]",
        *(f"    {line}" for line in setup),
        f"    pieces_per_row = (width + {piece - 1}) // {piece}",
        f"    row, column = first // pieces_per_row, first % pieces_per_row * {piece}",
        "    for piece in range(first, last):",
        f"        start, count = row * width + column, min(width - column, {piece})",
        *(f"        {line}" for line in body.lines()),
        "        column += count",
        "        if column == width:",
        "            row, column = row + 1, 0",
    ]
    return Source("\n".join(lines) + "\n", tuple(body.loops), piece)


def _stored(dtype: DType) -> str:
    return "uint8" if dtype is bool_ else dtype.name


class _Stages(ast.NodeTransformer):
    """A fusion's steps, sorted into the loops over a piece and the lines that follow each loop."""

    def __init__(self, fusion: Fusion) -> None:
        self.loops: dict[tuple[str, DType], None] = {}
        """NumPy's loops that it calls."""
        self.kept: dict[str, DType] = {}
        """The values that outlive the loop which computes them."""
        self._inside: defaultdict[int, list[str]] = defaultdict(list)
        self._after: defaultdict[int, list[str]] = defaultdict(list)
        """Stage -1 has no loop, and is for what is known before any."""
        self._per_element = fusion.per_element()
        self._dtypes = {value.name: value.dtype for value in fusion.expression.inputs}
        self._depths = dict.fromkeys(self._dtypes, -1)
        """How many operations, one after another, each value has to wait for."""
        self._loads: dict[str, str] = {}
        self._in_hand: set[tuple[str, int]] = set()
        """Which per-element values each loop has computed or loaded."""
        for value, layout in fusion.arrays():
            load = self._loads[value.name] = f"{value.name}_data[{_INDEXES[layout]}]"
            if value.name not in self._per_element:
                self._after[-1].append(f"{value.name} = {load}")
        for step, line in zip(fusion.expression.steps, fusion.expression.lines(), strict=True):
            self._add(step, line)
        self._store(fusion)

    def lines(self) -> Iterator[str]:
        for stage in sorted({*self._inside, *self._after}):
            if self._inside[stage]:
                yield "for i in range(count):"
                yield from (f"    {line}" for line in self._inside[stage])
            yield from self._after[stage]

    def _add(self, step: Step, line: str) -> None:
        name, self._dtype = step.result.name, step.result.dtype
        if is_reduction(step):
            function, call = _REDUCERS[step.template]
            terms = self._assign(f"{name}_of", ast.Name(step.reads()[0]), per_element=True)
            self._follow(
                name, terms, f"{name} = {call.format(self._loop(function), terms + '_kept')}"
            )
        else:
            value = ast.parse(line.partition(" = ")[2], mode="eval").body
            self._assign(name, self.visit(value), name in self._per_element)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        """Take the call of a function that NumPy has a loop for out of its expression."""
        self.generic_visit(node)
        function = ast.unparse(node.func)
        if function not in FUNCTIONS:
            return node
        name = f"{function}_{len(self._depths)}"
        per_element = not self._per_element.isdisjoint(_names(node.args[0]))
        argument = self._assign(f"{name}_of", node.args[0], per_element)
        call = f"numpy_map({self._loop(function)}, {argument}_kept, {argument}_kept, "
        if per_element:
            self._follow(name, argument, f"{call}count)")
            self._per_element.add(name)
            self._loads[name] = f"{argument}_kept[i]"
        else:
            line = f"{argument}_kept[0] = {argument}; {call}1); {name} = {argument}_kept[0]"
            self._follow(name, argument, line)
        return ast.Name(name)

    def _loop(self, function: str) -> str:
        self.loops[function, self._dtype] = None
        return f"{function}_{self._dtype.name}"

    def _stage(self, name: str) -> int:
        return self._depths[name] // _LONGEST_CHAIN

    def _assign(self, name: str, value: ast.expr, per_element: bool) -> str:
        reads = [read for read in _names(value) if read in self._depths]
        self._depths[name] = max((self._depths[read] for read in reads), default=-1) + per_element
        self._dtypes[name], stage = self._dtype, self._stage(name)
        line = f"{name} = {ast.unparse(value)}"
        if not per_element:
            self._after[stage].append(line)
            return name
        for read in reads:
            self._fetch(read, stage)
        self._inside[stage].append(line)
        self._per_element.add(name)
        self._in_hand.add((name, stage))
        return name

    def _follow(self, name: str, argument: str, line: str) -> None:
        """Compute `name` by a line that runs once `argument` is on the stack."""
        self._keep(argument)
        stage = self._stage(argument)
        self._after[stage].append(line)
        self._dtypes[name], self._depths[name] = self._dtype, (stage + 1) * _LONGEST_CHAIN - 1

    def _keep(self, name: str) -> str:
        if name not in self.kept and name in self._per_element:
            self._inside[self._stage(name)].append(f"{name}_kept[i] = {name}")
        self.kept[name] = self._dtypes[name]
        return f"{name}_kept[i]"

    def _fetch(self, name: str, stage: int) -> None:
        if name in self._per_element and (name, stage) not in self._in_hand:
            self._in_hand.add((name, stage))
            self._inside[stage].append(f"{name} = {self._loads.get(name) or self._keep(name)}")

    def _store(self, fusion: Fusion) -> None:
        outputs: list[tuple[Value, Layout, Value | None]] = list(
            zip(fusion.expression.outputs, fusion.writes, fusion.overwrites, strict=True)
        )
        stores = []
        for number, (value, layout, overwritten) in enumerate(outputs):
            name = value.name
            line = f"{overwritten.name if overwritten else f'out{number}'}_data"
            line += f"[{_INDEXES[layout]}] = {name}"
            if layout is not Layout.FULL:
                self._after[self._stage(name)].append(line)
                continue
            stage = self._stage(name) + (name not in self._per_element)
            if overwritten:
                # Not before the last loop that reads what is overwritten.
                stage = max(
                    [stage, *(at for read, at in self._in_hand if read == overwritten.name)]
                )
            self._fetch(name, stage)
            stores.append((stage, line))
        for stage, line in stores:
            self._inside[stage].append(line)


def _names(value: ast.expr) -> list[str]:
    return [node.id for node in ast.walk(value) if isinstance(node, ast.Name)]
