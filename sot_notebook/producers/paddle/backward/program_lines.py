"""Finds the user's line behind each op of a static program.

With `full_graph=True` an op holds the stack that made it. Under SOT that stack is only the
interpreter's, which turns each *statement* of SOT's graph into some ops.
"""

import bisect
import itertools
import pkgutil
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType
from typing import Any

import paddle

from sot_notebook.producers.autograd.reader import CallSite
from sot_notebook.producers.compiler.late_hooks import hooks_of
from sot_notebook.producers.paddle import FOLDER, JIT_FOLDER, LAYERS, versions
from sot_notebook.producers.paddle.backward.program_ops import Unrepeatable, all_ops
from sot_notebook.producers.paddle.backward.reader import PaddleReader
from sot_notebook.producers.paddle.frame_hook import IGNORE
from sot_notebook.producers.paddle.sot.reader import layer_of
from sot_notebook.support.frames import RawStack, Site, is_own, parse_traceback
from sot_notebook.support.layers import descendants
from sot_notebook.support.patches import Patches, Watching
from sot_notebook.support.resumed_code import is_noted, note_copy
from sot_notebook.support.weak import WeakIdentityMap

_EXECUTORS = "paddle.jit.sot.opcode_translator.executor.opcode_executor:OpcodeExecutorBase"
_INTERPRETER = "paddle.jit.sot.symbolic.interpreter:Interpreter"
_SETTINGS = ("builtin.parameter", "builtin.shadow_output", "pd_op.data", "pd_op.cast")
"""A program that is built again may have other ops of these kinds, as autocast has ended."""

_statement_sites: WeakIdentityMap[CallSite] = WeakIdentityMap()


def note_translation(code: CodeType, frame: Any) -> None:
    """SOT is about to run `code` in the place of a frame's own."""
    if not is_noted(code, frame.f_code):
        names = (name for name in code.co_names if name.startswith("$resume_"))
        note_copy(code, frame.f_code, [frame.f_globals[name].__code__ for name in names])


def note_statement(statement: object, callee: Any, *args: object, **kwargs: object) -> Watching:
    """SOT is adding a statement to its graph, and will keep no line for it."""
    called = [callee()] if type(statement).__name__ == "LayerStatement" else []
    executors = pkgutil.resolve_name(_EXECUTORS).call_stack
    frames = ((it, versions.frame_of(it)) for it in reversed(executors))
    stack = [(frame.code, it._instructions[frame.lasti - 1].offset or 0) for it, frame in frames]
    for (inner, _), (outer, _) in itertools.pairwise(stack):
        if inner.co_name.startswith("$resume_") and not is_noted(inner, outer):
            note_copy(inner, outer)  # The body of a loop.
    layers = [layer for layer in map(layer_of, executors) if layer is not None]
    _statement_sites[statement] = CallSite(stack, LAYERS.path([*layers, *called]))
    yield


def graph_of(caller: FrameType) -> Any:
    """SOT's graph, if that is what calls a program from this frame."""
    is_sot = caller.f_code.co_filename.endswith("compile_cache.py")
    return caller.f_locals["self"] if is_sot else None


def sites_of(program: Any, graph: Any) -> dict[int, CallSite]:
    """By each op's id, its frames within the compiled call. `graph` is None for a whole program.

    A graph that SOT made while nothing was watching has no lines.
    """
    ops = [op for op in all_ops(program.global_block()) if op.has_attr("op_callstack")]
    if graph is None:
        return {op.id(): CallSite([*_library_frames(op), *_converted_frames(op)]) for op in ops}
    if not all(map(_can_rebuild, graph.SIR.statements)):
        return {}
    sites, rebuilt = {}, _rebuilt(graph)
    for op in program.global_block().ops:
        if not rebuilt:
            break
        name, site = rebuilt[-1]
        if op.name() == name:
            rebuilt.pop()
        elif op.name() not in _SETTINGS:
            raise Unrepeatable(op.name())
        sites[op.id()] = site._replace(stack=[*_library_frames(op), *site.stack])
    return sites


def _frames(op: Any) -> RawStack:
    text = "\n".join(op.callstack) if op.has_attr("op_callstack") else ""
    return [site for site in parse_traceback(text) if not is_own(site[0].co_filename)]


def _library_frames(op: Any) -> Iterator[Site]:
    """Paddle's functions that the op was made in, such as the `std` around a `sqrt`."""
    sites = itertools.takewhile(lambda site: _is_library(site[0].co_filename), _frames(op))
    return (site for site in sites if not site[0].co_filename.endswith(PaddleReader.plumbing))


def _is_library(filename: str) -> bool:
    return filename.startswith(FOLDER) and not filename.startswith(JIT_FOLDER)


def _converted_frames(op: Any) -> Iterator[Site]:
    """The user's frames. A branch or a loop was made a function, under the name of its parent."""
    inside = itertools.takewhile(lambda site: site[0].co_name != "from_func_spec", _frames(op))
    users = (site for site in inside if not site[0].co_filename.startswith(FOLDER))
    for _, alike in itertools.groupby(users, lambda site: (site[0].co_filename, site[0].co_name)):
        yield next(alike)


def _rebuilt(graph: Any) -> list[tuple[str, CallSite]]:
    """Build the program again, to see which statement makes each op. The last op comes first."""
    statements: Sequence[Any] = graph.SIR.statements
    sites, newest_ids = [_statement_sites.get(it) or CallSite([]) for it in statements], []

    def building(*args: object) -> Watching:
        yield
        newest_ids.append(paddle.static.default_main_program().global_block().back().id())

    with Patches(IGNORE) as patches:
        for kind in "api", "method", "layer":
            patches.watch(f"{_INTERPRETER}.{kind}", "Statements", building)
        function, specs = graph.compiled_fn.dygraph_function, graph.compiled_fn._input_spec
        program = paddle.jit.to_static(function, specs, full_graph=True).main_program
    if len(newest_ids) != len(statements):
        raise Unrepeatable("a statement was not seen")
    ops = (op for op in reversed(program.global_block().ops) if op.name() not in _SETTINGS)
    return [(op.name(), sites[bisect.bisect_left(newest_ids, op.id())]) for op in ops]


def _can_rebuild(statement: Any) -> bool:
    """Whether its line is known, and building it runs none of the user's code."""
    layers = descendants(statement.layer(), LAYERS.sublayers) if statement.type == "layer" else ()
    return statement in _statement_sites and not any(hooks_of(layer) for layer, _ in layers)
