"""Where the recorder attaches to Dynamo, and what it makes of each event."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import torch

from sot_notebook.producers.compiler import stops
from sot_notebook.producers.compiler.capture import Capture, DraftStep
from sot_notebook.producers.compiler.guard_evaluation import RunsUserCodeError, evaluate
from sot_notebook.producers.compiler.late_hooks import CompiledLayer
from sot_notebook.producers.compiler.listing import CodeListing
from sot_notebook.producers.compiler.recorder import (
    CacheEntry,
    Compiler,
    CompileRecorder,
    recording,
)
from sot_notebook.producers.compiler.stops import Cause
from sot_notebook.producers.compiler.wording import qualified_name
from sot_notebook.producers.torch import FOLDER, LAYERS, versions
from sot_notebook.producers.torch.dynamo import causes, executed_code, graphs, unreported
from sot_notebook.producers.torch.dynamo.guards import GuardTree, is_invalidated
from sot_notebook.producers.torch.dynamo.reader import (
    DynamoReader,
    is_resumed,
    start_of,
)
from sot_notebook.producers.torch.dynamo.values import as_written
from sot_notebook.producers.torch.dynamo.wrappers import WrapperWatch
from sot_notebook.support.frames import running_frames
from sot_notebook.support.patches import Outcome, Watching
from sot_notebook.support.weak import WeakIdentityMap
from sot_notebook.trace.log import TranslationLog
from sot_notebook.trace.translation import Attempt

_COMPILE = "torch._dynamo.convert_frame:_compile"
_TRANSLATOR = "torch._dynamo.symbolic_convert:InstructionTranslatorBase"
_SKIP = "torch._dynamo.convert_frame:CatchErrorsWrapper._handle_skip"
_MODULE_VARIABLE = "torch._dynamo.variables.nn_module:UnspecializedNNModuleVariable"

entries: WeakIdentityMap[CacheEntry] = WeakIdentityMap()
"""By the code that Dynamo generated."""
abandoned: WeakIdentityMap[CacheEntry] = WeakIdentityMap()
"""By the user's code. Dynamo gives no sign when it passes over such code again."""


TORCH = Compiler("torch.compile", "torch", FOLDER, _COMPILE, "compile_wrapper", LAYERS.path)


@dataclass(slots=True)
class _DynamoFrame:
    """A frame that Dynamo is translating now."""

    entry: CacheEntry
    capture: Capture
    message: str = ""
    """Dynamo's text for the latest break."""
    has_no_ops: bool = False
    outer_step: DraftStep | None = None
    """Where the translated frame itself was at that break."""
    modules: list[tuple[int, CompiledLayer]] = field(default_factory=list)
    """Each after the number of steps there were when it had been inlined."""


def observing(log: TranslationLog, strict: bool) -> AbstractContextManager[None]:
    return recording(log, TORCH, _DynamoHooks, strict)


def forget() -> None:
    torch.compiler.reset()
    abandoned.clear()


class _DynamoHooks:
    """Watches Dynamo's compiles and instruction translators for one recording."""

    def __init__(self, recorder: CompileRecorder) -> None:
        self._recorder = recorder
        self._patches = recorder.patches
        self._listings: WeakIdentityMap[CodeListing] = WeakIdentityMap()
        self._open: list[_DynamoFrame] = []
        self._wrappers = WrapperWatch(recorder)
        is_logged = versions.logs_every_break()
        self._unlogged = None if is_logged else unreported.UnloggedBreaks(self._break)
        self._just_built: CodeType | None = None
        self._abandoned_seen: set[CacheEntry] = set()

    def attach(self) -> None:
        watch = self._patches.watch
        # Anything further out is too far: Dynamo looks at its caller to see if it is disabled.
        watch(_COMPILE, "Translations", self._compile)
        watch(f"{_TRANSLATOR}.step", "Steps and the lines of breaks", self._step)
        if self._unlogged is None:
            watch(f"{_TRANSLATOR}.log_graph_break", "Breaks", self._logging_break)
        else:
            self._unlogged.attach(self._patches)
        watch(f"{_TRANSLATOR}.step_graph_break", "Partial fallbacks", self._skip_the_rest)
        watch("torch._dynamo.output_graph:OutputGraph.call_user_compiler", "Graphs", self._graph)
        if versions.tells_why_it_skips():
            watch(_SKIP, "Skipped functions", self._skipping)
        else:
            unreported.watch_skips(self._patches, self._skip)
        watch(f"{_MODULE_VARIABLE}.call_function", "Hooks that never run", self._module_call)
        self._patches.attempt("Uses of compiled models", self._wrappers.attach)
        self._patches.attempt(
            "Cache hits", executed_code.listen, self._patches, "Cache hits", self._run
        )

    def finish(self) -> None:
        executed_code.deliver()
        self._recorder.idle_wrapper = self._wrappers.idle_wrapper()

    def _run(self, generated: CodeType) -> None:
        self._recall_abandoned()
        if generated is self._just_built:
            self._just_built = None
            return
        entry = entries.get(generated)
        if entry is None:
            code = torch._dynamo.utils.orig_code_map.get(generated, generated)
            cached = next((it for it in _cached(code) if it.code is generated), None)
            entry = self._unrecorded(code, generated, cached and cached.guard_manager)
        self._recorder.hit(entry)
        for module in entry.layers:
            for hook in module.late_hooks():
                # One graph serves every instance of a class, and this call may be of another.
                if _value_in_call(generated, module.source) is module.layer():
                    self._recorder.fall_back(module.cause("call torch.compiler.reset()"), hook)

    def _recall_abandoned(self) -> None:
        """Report the callers that an earlier run saw Dynamo give up on."""
        for frame in running_frames() if abandoned else ():
            entry = abandoned.get(frame.f_code)
            if entry and entry not in self._abandoned_seen:
                self._abandoned_seen.add(entry)
                self._recorder.recall(entry)

    def _unrecorded(self, code: CodeType, owner: object, manager: Any) -> CacheEntry:
        entry = CacheEntry(qualified_name(code), start_of(code), recorded=False)
        entries[owner] = entry
        if manager is not None:
            self._patches.attempt(
                "Guards", self._read_guards, entry, GuardTree(manager, None), None
            )
        return entry

    def _read_guards(self, entry: CacheEntry, tree: GuardTree, capture: Capture | None) -> None:
        entry.chain = self._recorder.chain(tree.conditions(), capture)

    def _compile(
        self, code: CodeType, f_globals: object, f_locals: dict[str, object], *_: Any, **__: Any
    ) -> Watching:
        executed_code.deliver()
        older = self._patches.attempt("Failed guards", self._attempts, code, f_locals) or []
        entry = CacheEntry(qualified_name(code), start_of(code))
        with self._recorder.translating(entry, DynamoReader(self._listings)) as capture:
            translation = _DynamoFrame(entry, capture)
            self._open.append(translation)
            outcome = yield
            entry.seconds = capture.seconds()
            self._open.pop()
            guarded = outcome.result and outcome.result.guarded_code
            if not guarded:
                self._abandon(code, translation, outcome, older)
                return
            tree = GuardTree(guarded.guard_manager, f_locals)
            self._patches.attempt("Guards", self._read_guards, entry, tree, capture)
            entries[guarded.code] = entry
            kept = (module for steps, module in translation.modules if steps > capture.last_attempt)
            entry.layers = list({module.source: module for module in kept}.values())
            self._just_built = guarded.code
            self._recorder.translated(entry, older, capture)

    def _attempts(self, code: CodeType, f_locals: Mapping[str, object]) -> list[Attempt]:
        attempts = []
        for cached in _cached(code):
            manager = cached.guard_manager
            owner = manager if is_invalidated(manager) else cached.code
            entry = entries.get(owner) or self._unrecorded(code, owner, manager)
            answers = GuardTree(manager, f_locals).answers(entry.chain.conditions)
            attempts.append(self._recorder.attempt(entry, answers))
        return attempts

    def _abandon(
        self, code: CodeType, translation: _DynamoFrame, outcome: Outcome, older: list[Attempt]
    ) -> None:
        entry = translation.entry
        findings = entry.findings
        if cause := self._why_abandoned(code, translation, outcome, older):
            place = translation.outer_step or entry.start
            findings.append(self._recorder.finding("fallback", cause, place))
            entry.ops, entry.warnings = (), {}
            abandoned[code] = entry
            self._abandoned_seen.add(entry)
        for finding in findings:
            self._recorder.report(finding, entry)

    def _why_abandoned(
        self, code: CodeType, translation: _DynamoFrame, outcome: Outcome, older: list[Attempt]
    ) -> Cause | None:
        function, error = translation.entry.function, outcome.error
        if error is None:
            if not translation.has_no_ops:
                return causes.of_lost_code(function, translation.message, translation.outer_step)
            # Helpers and the tails of functions often have no ops, and lose nothing by it.
            matters = older or (_is_outermost() and not is_resumed(code))
            return causes.of_no_ops(function) if matters else None
        if versions.is_recompile_limit(error):
            consequence = "calls that match none of its graphs run uncompiled"
            return stops.full_cache(function, consequence, older, "torch")
        if translation.message:
            return causes.of_lost_code(function, translation.message, translation.outer_step)
        if isinstance(error, Exception) and torch._dynamo.config.suppress_errors:
            return causes.of_failure(function, error)
        return None

    def _step(self, translator: Any) -> Watching:
        if self._open and translator.instruction_pointer is not None:
            capture = self._open[-1].capture
            instruction = translator.instructions[translator.instruction_pointer]
            capture.begin_step(translator, instruction.offset)
            outcome = yield
            if self._unlogged and translator.output.root_tx is translator:
                self._unlogged.step_ended(outcome.error)
            self._open[-1].has_no_ops = causes.is_lack_of_ops(outcome.error)
            capture.end_step(translator, failed=outcome.error is not None)

    def _logging_break(self, translator: Any, options: object, reason: str, exc: Any) -> Watching:
        if not exc.logged:
            self._break(str(exc))
        yield

    def _break(self, message: str) -> None:
        if self._open:
            translation = self._open[-1]
            capture, findings = translation.capture, translation.entry.findings
            step = capture.failed_step or capture.current
            translation.message = message
            translation.outer_step = step and list(step.outwards())[-1]
            root = step.location if step else capture.start
            is_new = all(root != earlier.root for earlier in findings)
            if is_new and not causes.is_exception(translation.message):
                cause = causes.of_break(translation.message, step)
                findings.append(self._recorder.finding("break", cause, step or root))

    def _skip_the_rest(self, translator: Any, instruction: object) -> Watching:
        if self._open:
            translation = self._open[-1]
            entry, step = translation.entry, translation.outer_step
            cause = causes.of_lost_code(f"the rest of {entry.function}", translation.message, step)
            entry.findings.append(self._recorder.finding("fallback", cause, step or entry.start))
        yield

    def _graph(self, output: Any, module: Any, *_: Any, **__: Any) -> Watching:
        # Before the call, since a backend may rewrite the graph.
        if self._open:
            entry, capture = self._open[-1].entry, self._open[-1].capture
            entry.ops = graphs.read_ops(
                module.graph, lambda node: self._recorder.op_line(entry, capture.step_of(node))
            )
            entry.source = graphs.read_source(module.graph)
        yield

    def _module_call(self, variable: Any, *_: Any, **__: Any) -> Watching:
        outcome = yield
        translation = self._open[-1] if self._open else None
        step = translation.capture.current if translation else None
        if translation and step and variable.source and outcome.error is None:
            line = self._recorder.line_of(step)
            source = versions.source_name(variable.source)
            module = CompiledLayer.of(variable.value, as_written(source), line, source)
            translation.modules.append((len(translation.capture.steps), module))

    def _skipping(self, wrapper: object, result: Any, frame: Any) -> Watching:
        self._skip(frame.f_code, result.skip_reason or "")
        yield

    def _skip(self, code: CodeType, reason: str) -> None:
        cause = causes.of_skip(qualified_name(code), reason)
        if cause and not (start := start_of(code)).library:
            self._recorder.fall_back(cause, start)


def _cached(code: CodeType) -> Any:
    return torch._C._dynamo.eval_frame._debug_get_cache_entry_list(code)


def _value_in_call(running: CodeType, source: str) -> object:
    """What Dynamo's expression gives in the call of that code, if it can be read unobserved."""
    frame = next((each for each in running_frames() if each.f_code is running), None)
    try:
        return frame and evaluate(source, {"L": frame.f_locals, "G": frame.f_globals})
    except (AttributeError, LookupError, RunsUserCodeError):
        return None


def _is_outermost() -> bool:
    """Whether the frame now offered to Dynamo is the one that `torch.compile` was given."""
    for frame in running_frames():
        if TORCH.is_model(frame.f_code.co_filename):
            return False
        if frame.f_code.co_name == TORCH.entry:
            return True
    return False
