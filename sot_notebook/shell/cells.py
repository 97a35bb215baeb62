"""Compiles a magic's body as IPython compiles a cell, with the line numbers of the gutter."""

import ast
import sys
from dataclasses import dataclass
from inspect import CO_COROUTINE
from types import CodeType, FrameType
from typing import Any

from IPython.core.displayhook import DisplayHook

from sot_notebook.shell.tracebacks import is_plumbing
from sot_notebook.trace.stacks import cell_number

_MAX_REMEMBERED = 256


@dataclass(frozen=True, slots=True)
class Position:
    """Where a magic's body starts."""

    cell: int
    lineno: int


@dataclass(frozen=True, slots=True)
class Cell:
    statements: tuple[CodeType, ...]
    """Only the last can have a value, which is the cell's."""
    source: str

    @property
    def silenced(self) -> bool:
        return bool(DisplayHook.semicolon_at_end_of_expression(self.source))


def awaits(code: CodeType) -> bool:
    return bool(code.co_flags & CO_COROUTINE)


def cell_position(shell: Any, magic: str, body: str) -> Position:
    """Where the body of a cell magic starts, counting any other magics that stand above it."""
    typed = shell.history_manager.input_hist_raw[-1].splitlines() if shell.history_manager else []
    for index, line in enumerate(typed):
        if line.split()[:1] == [f"%%{magic}"]:
            # A cell that was run without history is not the last one in it.
            if "\n".join(typed[index + 1 :]).split() == body.split():
                return Position(_running_cell(shell), index + 2)
            break
    return Position(_running_cell(shell), 2)


def line_position(shell: Any) -> Position:
    """The line that called the running line magic."""
    caller = next(frame for frame in _frames() if not is_plumbing(frame))
    number = cell_number(caller.f_code.co_filename)
    return (
        Position(_running_cell(shell), 1) if number is None else Position(number, caller.f_lineno)
    )


def _running_cell(shell: Any) -> int:
    # IPython 8 raises execution_count after a cell and IPython 9 before, so ask the stack.
    numbers = (cell_number(frame.f_code.co_filename) for frame in reversed(_frames()))
    return int(next((number for number in numbers if number is not None), shell.execution_count))


def _frames() -> list[FrameType]:
    frames = [sys._getframe(1)]
    while frames[-1].f_back is not None:
        frames.append(frames[-1].f_back)
    return frames[1:]


class CellCompiler:
    """Compiles the bodies of one shell's magics, and remembers their code objects for reuse."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._remembered: dict[Cell, Cell] = {}

    def compile(self, body: str, position: Position) -> Cell:
        """Apply IPython's transforms and compile each statement on its own."""
        shell, compiler = self._shell, self._shell.compile
        # The transforms drop blank lines at the start, so those are counted first.
        blank = body[: len(body) - len(body.lstrip())].count("\n")
        above = position.lineno - 1 + blank
        try:
            source = "\n" * above + shell.transform_cell(body)
        except SyntaxError as error:
            if error.lineno is not None:
                error.lineno += above
            raise
        # A kernel names the file after raw_code, which must not be that of a plain cell.
        filename = compiler.cache(source, position.cell, raw_code=f"%%sot_notebook{source}")
        nodes = shell.transform_ast(compiler.ast_parse(source, filename=filename)).body
        with compiler.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if shell.autoawait else 0):
            statements = tuple(
                compiler(tree, filename, mode)
                for tree, mode in _units(nodes, shell.ast_node_interactivity)
            )
        return Cell(statements, source)

    def reuse(self, cell: Cell, position: Position) -> Cell:
        """The same cell with its earlier code objects, by which the translator knows it."""
        # Code objects compare by content, without their file names.
        cell = self._remembered.pop(cell, cell)
        self._remembered[cell] = cell
        if len(self._remembered) > _MAX_REMEMBERED:
            del self._remembered[next(iter(self._remembered))]
        # IPython has no public way to give a file name a new execution count.
        self._shell.compile._filename_map[cell.statements[0].co_filename] = position.cell
        return cell


def _units(nodes: list[ast.stmt], interactivity: str) -> list[tuple[ast.mod, str]]:
    """Each statement with its compile mode, as `InteractiveShell.ast_node_interactivity` asks."""
    if interactivity == "last_expr_or_assign" and nodes:
        nodes = nodes + _echo(nodes[-1])
    units: list[tuple[ast.mod, str]] = []
    for node in nodes:
        last = node is nodes[-1]
        if last and isinstance(node, ast.Expr):
            units.append((ast.Expression(node.value), "eval"))
        elif interactivity == "all" or (last and interactivity == "last"):
            units.append((ast.Interactive([node]), "single"))
        else:
            units.append((ast.Module([node], []), "exec"))
    return units


def _echo(node: ast.stmt) -> list[ast.stmt]:
    """An expression that shows the one name which `node` assigns, if it is such an assignment."""
    match node:
        case (
            ast.Assign(targets=[ast.Name(name)])
            | ast.AugAssign(target=ast.Name(name))
            | ast.AnnAssign(target=ast.Name(name))
        ):
            echo = ast.copy_location(ast.Expr(ast.Name(name, ast.Load())), node)
            return [ast.fix_missing_locations(echo)]
    return []
