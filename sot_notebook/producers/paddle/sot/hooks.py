"""Where the recorder attaches to SOT, and what it makes of each event."""

import pkgutil
import sys
import weakref
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any

import paddle

from sot_notebook.producers.compiler import stops
from sot_notebook.producers.compiler.capture import Capture, DraftStep
from sot_notebook.producers.compiler.late_hooks import CompiledLayer
from sot_notebook.producers.compiler.listing import CodeListing
from sot_notebook.producers.compiler.recorder import (
    FRESH,
    CacheEntry,
    Compiler,
    CompileRecorder,
    recording,
)
from sot_notebook.producers.compiler.stops import Cause
from sot_notebook.producers.compiler.wording import qualified_name
from sot_notebook.producers.compiler.wrapping import code_of, drops_result, result_dropped
from sot_notebook.producers.paddle import FOLDER, JIT_FOLDER, LAYERS
from sot_notebook.producers.paddle.frame_hook import pass_over_own_frames
from sot_notebook.producers.paddle.sot import causes, codes, graphs, programs
from sot_notebook.producers.paddle.sot.causes import SotError
from sot_notebook.producers.paddle.sot.codes import listing_of, start_of
from sot_notebook.producers.paddle.sot.guards import SotGuard
from sot_notebook.producers.paddle.sot.reader import SotReader
from sot_notebook.producers.paddle.versions import (
    WRAPPER_FILES,
    cache_entries,
    frame_of,
    translates_exceptions,
)
from sot_notebook.support.frames import Site, calling_frame, is_library, is_own, running_frames
from sot_notebook.support.layers import descendants
from sot_notebook.support.patches import Outcome, Watching
from sot_notebook.support.weak import WeakIdentityMap
from sot_notebook.trace.log import TranslationLog
from sot_notebook.trace.stacks import locate, users_running_line
from sot_notebook.trace.translation import Attempt

EXECUTOR = "paddle.jit.sot.opcode_translator.executor"
CACHE = f"{EXECUTOR}.executor_cache:OpcodeExecutorCache"
RESUME_FUNCTIONS = f"{EXECUTOR}.pycode_generator:ResumeFunctionCreator"
_PROGRAM_CACHE = "paddle.jit.dy2static.program_translator:ProgramCache"
_ERRORS = "paddle.jit.sot.utils.exceptions"

entries: WeakIdentityMap[CacheEntry] = WeakIdentityMap()
"""By the guard function, or by the user's code where SOT shares one guard that always passes."""


PADDLE = Compiler(
    "paddle.jit.to_static",
    "paddle",
    FOLDER,
    f"{CACHE}.__call__",
    "_perform_call",
    LAYERS.path,
    WRAPPER_FILES,
)


@dataclass(slots=True)
class _SotFrame:
    """A frame that SOT is translating now."""

    entry: CacheEntry
    capture: Capture
    reader: SotReader
    errors: list[SotError] = field(default_factory=list)
    """The error of the current step, then each that was raised in handling it."""
    latest_error: "weakref.ref[BaseException] | None" = None


def observing(log: TranslationLog, strict: bool) -> AbstractContextManager[None]:
    return recording(log, PADDLE, _SotHooks, strict)


def forget() -> None:
    pkgutil.resolve_name(CACHE)().clear()
    # These are found by code equality, so they could still name the lines of an older cell.
    getattr(pkgutil.resolve_name(RESUME_FUNCTIONS), "CODE_CACHE", {}).clear()


class _SotHooks:
    """Watches SOT's cache and executors for one recording."""

    def __init__(self, recorder: CompileRecorder) -> None:
        self._recorder = recorder
        self._patches = recorder.patches
        self._listings: WeakIdentityMap[CodeListing] = WeakIdentityMap()
        self._offsets: WeakIdentityMap[list[int]] = WeakIdentityMap()
        self._open: list[_SotFrame] = []
        self._translated = False
        self._awaited: dict[int, tuple[CodeType, Site | None]] = {}
        """Code that should reach SOT, with the user's call if they gave it to `to_static`."""
        self._offered: dict[int, CodeType] = {}
        self._limits: dict[int, Cause] = {}

    def attach(self) -> None:
        watch = self._patches.watch
        # One to_static function can call another while SOT is on, which would translate a watcher.
        if pass_over_own_frames(self._patches, "Skipped functions"):
            watch(
                "paddle.jit.sot.utils:StepInfoManager.step_guard", "Skipped functions", self._call
            )
            watch("paddle.jit.api:copy_decorator_attrs", "Uses of to_static", self._wrap)
            watch(f"{_PROGRAM_CACHE}.__getitem__", "Whole programs", self._program)
        watch(f"{CACHE}.__call__", "Cache hits", self._lookup)
        watch(f"{CACHE}.translate", "Translations", self._translate)
        watch(f"{EXECUTOR}.opcode_executor:OpcodeExecutorBase.step", "Steps and breaks", self._step)
        watch(f"{EXECUTOR}.opcode_executor:need_fallback", "Graphs", self._graph)
        watch(f"{_ERRORS}:BreakGraphError.__init__", "Reasons for breaks", self._break_error)
        watch(f"{_ERRORS}:FallbackError.__init__", "Reasons for fallbacks", self._fallback_error)
        if translates_exceptions():
            watch(
                f"{_ERRORS}:SotCapturedException.__init__", "Uncaught exceptions", self._user_error
            )
        watch(f"{RESUME_FUNCTIONS}.generate", "The lines after a break", self._copy)

    def finish(self) -> None:
        """Report the code that SOT's frame hook, which is in C, passed over without a word."""
        for key, (code, caller) in self._awaited.items():
            if key in self._offered:
                continue
            function, call = qualified_name(code), locate(*caller) if caller else None
            if code.co_filename.startswith(FOLDER):
                if call:
                    self._recorder.fall_back(causes.of_own_model(function), call)
            # A standard function that the model calls has no tensor work to lose.
            elif (call or PADDLE.is_model(code.co_filename)) and (
                place := listing_of(code).first_protected()
            ):
                self._recorder.fall_back(causes.of_protected_code(function), place, call)

    def _wrap(self, original_func: Any, **_: Any) -> Watching:
        code = code_of(original_func)
        is_users_call = code and not self._open and not code.co_filename.startswith(JIT_FOLDER)
        if code and is_users_call and (line := users_running_line()):
            self._recorder.log.rewrapping.wrapped(code, line, "to_static")
            # A layer is changed in place, through its bound `forward`.
            caller = calling_frame(skip=FOLDER)
            if type(original_func) is FunctionType and drops_result(caller):
                self._recorder.fall_back(result_dropped(PADDLE.name), line)
        yield

    def _program(self, cache: Any, key: Any) -> Watching:
        # While it translates, SOT builds programs of layers only to learn their results' shapes.
        if not self._open:
            yield from programs.watch_lookup(self._recorder, cache, key)

    def _call(self, manager: object, code: CodeType) -> Watching:
        for frame in running_frames():
            filename = frame.f_code.co_filename
            if not (is_own(filename) or filename.startswith(FOLDER)):
                self._awaited.setdefault(id(code), (code, (frame.f_code, frame.f_lasti)))
                break
        yield

    def _lookup(self, cache: Any, frame: Any, **_: Any) -> Watching:
        code = frame.f_code
        self._offered[id(code)] = code
        if _is_incidental(frame):
            return
        self._translated = False
        outcome = yield
        if self._translated or outcome.error:
            return
        for custom, guard in cache_entries(cache, code):
            if custom is outcome.result:
                entry = self._entry(frame, custom, guard)
                self._recorder.hit(entry)
                self._await(entry)
                for layer in entry.layers:
                    for hook in layer.late_hooks():
                        self._recorder.fall_back(layer.cause("use %%sot --fresh"), hook)
                return
        if id(code) not in self._limits:
            self._limits[id(code)] = self._limit(cache, frame)
        self._recorder.fall_back(self._limits[id(code)], start_of(code))

    def _limit(self, cache: Any, frame: Any) -> Cause:
        function = qualified_name(frame.f_code)
        if len(cache_entries(cache, frame.f_code)) < cache.MAX_CACHE_SIZE:
            return causes.of_time_limit(function)
        attempts = self._patches.attempt("Failed guards", self._attempts, cache, frame) or []
        consequence = "every call runs uncompiled, even one that has a graph"
        return stops.full_cache(function, consequence, attempts, "paddle")

    def _entry(self, frame: Any, custom: Any, guard: Any) -> CacheEntry:
        code = frame.f_code
        entry = entries.get(_owner(code, guard))
        if entry is None:
            entry = CacheEntry(
                qualified_name(code), start_of(code), recorded=False, compiled=bool(custom.code)
            )
            entries[_owner(code, guard)] = entry
            self._patches.attempt("Guards", self._read_guards, entry, guard, frame, None)
        return entry

    def _read_guards(
        self, entry: CacheEntry, guard: Any, frame: Any, capture: Capture | None
    ) -> None:
        entry.chain = self._recorder.chain(SotGuard(guard, frame).conditions(), capture)

    def _attempts(self, cache: Any, frame: Any) -> list[Attempt]:
        attempts = []
        for custom, guard in reversed(cache_entries(cache, frame.f_code)):
            entry = self._entry(frame, custom, guard)
            answers = SotGuard(guard, frame).answers(entry.chain.conditions)
            attempts.append(self._recorder.attempt(entry, answers))
        return attempts

    def _translate(self, cache: Any, frame: Any, **_: Any) -> Watching:
        if _is_incidental(frame):
            return
        code = frame.f_code
        older = self._patches.attempt("Failed guards", self._attempts, cache, frame) or []
        entry, reader = CacheEntry(qualified_name(code), start_of(code)), SotReader(self._listings)
        with self._recorder.translating(entry, reader) as capture:
            translation = _SotFrame(entry, capture, reader)
            self._open.append(translation)
            outcome = yield
            entry.seconds = capture.seconds()
            self._open.pop()
            self._translated = True
            if outcome.error:
                return
            custom, guard, *_rest = outcome.result
            entry.compiled = custom.code is not None
            if not entry.compiled:
                self._explain_fallback(translation, cached=guard is not None)
            if guard is not None:
                self._patches.attempt("Guards", self._read_guards, entry, guard, frame, capture)
                entries[_owner(code, guard)] = entry
            self._recorder.translated(entry, older, capture)

    def _explain_fallback(self, translation: _SotFrame, cached: bool) -> None:
        entry, errors, finding = translation.entry, translation.errors, self._recorder.finding
        entry.ops, entry.source, entry.warnings = (), "", {}
        entry.layers = []
        if not cached:
            cause = causes.of_uncacheable(entry.function)
            entry.findings = [finding("fallback", cause, entry.start)]
        elif errors:
            root, last = errors[0], errors[-1]
            entry.findings = []
            if behind := causes.of_break_behind(root):
                entry.findings = [finding("break", behind, root.step or entry.start)]
            cause = causes.of_fallback(entry.function, last)
            entry.findings.append(finding("fallback", cause, last.step or entry.start))

    def _step(self, executor: Any, instruction: Any) -> Watching:
        if not self._open:
            return
        translation = self._open[-1]
        capture, errors = translation.capture, translation.errors
        errors.clear()
        frame = frame_of(executor)
        offsets = self._offsets.get_or_make(
            frame.code, lambda code: codes.real_offsets(code, executor._instructions)
        )
        capture.begin_step(executor, offsets[frame.lasti - 1])
        step = capture.current
        if step and step.offset == 0 and not codes.has_true_lines(frame.code):
            self._recorder.log.note(
                "Lines after a break or in a loop may be off, where Paddle reused code that it "
                f"generated before any recording. {FRESH}"
            )
        outcome: Outcome = yield
        capture.end_step(executor, failed=outcome.error is not None)
        if step and outcome.result and outcome.result.state == "BreakGraph":
            self._add_break(translation.entry, translation.errors[:1], step)
        if outcome.error is None:
            errors.clear()

    def _add_break(self, entry: CacheEntry, errors: list[SotError], step: DraftStep) -> None:
        root = errors[0] if errors else None
        step = (root and root.step) or step
        entry.findings.insert(0, self._recorder.finding("break", causes.of_break(root), step))
        # The calls that were inlined down to the break now run for real, if SOT will have them.
        entry.callees = [it.call.listing.original for it in step.outwards() if it.call.caller]
        self._await(entry)

    def _await(self, entry: CacheEntry) -> None:
        for code in entry.callees:
            self._awaited.setdefault(id(code), (code, None))

    def _break_error(self, error: BaseException, reason: object = None) -> Watching:
        self._add_error(error, type(reason).__name__, str(reason))
        yield

    def _fallback_error(self, error: BaseException, msg: object, *_: Any, **__: Any) -> Watching:
        self._add_error(error, "fallback", str(msg))
        yield

    def _user_error(self, error: BaseException, *args: object) -> Watching:
        self._add_error(error, "raise", "")
        yield

    def _add_error(self, error: BaseException, kind: str, message: str) -> None:
        if not self._open:
            return
        translation = self._open[-1]
        earlier = translation.latest_error and translation.latest_error()
        if earlier is None or sys.exc_info()[1] is not earlier:
            translation.errors.clear()
        translation.errors.append(SotError(kind, message, translation.capture.current))
        translation.latest_error = weakref.ref(error)

    def _graph(self, compiled: Any) -> Watching:
        outcome = yield
        function, (graph, *_) = compiled
        if not self._open or outcome.error or not graph.statements:
            return
        translation, recorder = self._open[-1], self._recorder
        entry, capture, names = translation.entry, translation.capture, translation.reader.describe
        if outcome.result:
            size, minimum = function.graph_size(), paddle.jit.sot.utils.ENV_MIN_GRAPH_SIZE.get()
            small = causes.of_small_graph(size, minimum)
            cause = small if size < minimum else causes.of_forced_graph()
            first = capture.step_of(graph.statements[0])
            place = list(first.outwards())[-1] if first else entry.start
            entry.findings.append(recorder.finding("fallback", cause, place))
            return
        entry.ops = graphs.read_ops(
            graph, names, lambda statement: recorder.op_line(entry, capture.step_of(statement))
        )
        entry.source = graphs.read_source(graph, names)
        # Only Paddle's own layers go into a graph whole. SOT guards the hooks of the user's.
        entry.layers = [
            CompiledLayer.of(layer, f"a {type(layer).__name__}", op.location or entry.start)
            for statement, op in zip(graph.statements, entry.ops, strict=True)
            if statement.type == "layer"
            for layer, _ in descendants(statement.layer(), LAYERS.sublayers)
        ]

    def _copy(self, creator: Any, *_: Any, **__: Any) -> Watching:
        generator = creator.codegen
        before = {id(it): (it, it.offset) for it in generator._instructions if not it.is_generated}
        outcome = yield
        if outcome.result:
            kept = (before[id(it)] for it in generator._instructions if id(it) in before)
            offsets = ((instruction.offset, old) for instruction, old in kept if old is not None)
            codes.note_copy(outcome.result.__code__, generator._origin_code, offsets)


def _is_incidental(frame: Any) -> bool:
    """Whether a frame has nothing to do with the user's model.

    SOT also translates whatever uncompiled code calls: an import, a notebook's `print`.
    """
    filename = frame.f_code.co_filename
    if filename in WRAPPER_FILES:
        return True
    if not is_library(filename) and filename != "<string>":
        return False
    kinds = set()
    for value in frame.f_locals.values():
        kinds |= set(map(type, value if type(value) in (list, tuple) else [value]))
    return not any(issubclass(kind, (paddle.Tensor, paddle.nn.Layer)) for kind in kinds)


def _owner(code: CodeType, guard: Any) -> object:
    return code if guard.__module__ and guard.__module__.endswith("executor_cache") else guard
