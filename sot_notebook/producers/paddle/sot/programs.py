"""Records `to_static(full_graph=True)`, which builds a whole program for each kind of input."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import paddle

from sot_notebook.producers.compiler import wording
from sot_notebook.producers.compiler.guards import Answers, Condition, Difference
from sot_notebook.producers.compiler.recorder import CacheEntry, CompileRecorder
from sot_notebook.producers.compiler.wording import qualified_name
from sot_notebook.producers.compiler.wrapping import code_of
from sot_notebook.producers.paddle import JIT_FOLDER
from sot_notebook.producers.paddle.sot.codes import start_of
from sot_notebook.producers.paddle.sot.values import describe
from sot_notebook.support.frames import parse_traceback
from sot_notebook.support.patches import Watching
from sot_notebook.support.weak import WeakIdentityMap
from sot_notebook.trace.differences import differing_parts
from sot_notebook.trace.stacks import resolve, user_line
from sot_notebook.trace.translation import Attempt, GraphOp

_PLUMBING = ("builtin.", "cf.", "pd_op.data")
_BY_VALUE = (bool, int, float, str, bytes, type(None))


class _Fact(NamedTuple):
    """One part of the key that Paddle finds a program by."""

    text: str
    value: object
    """What is compared: a plain value, or an object's id."""


@dataclass(frozen=True, slots=True)
class _Program:
    entry: CacheEntry
    facts: dict[str, _Fact]


_programs: WeakIdentityMap[_Program] = WeakIdentityMap()
"""By the layer that runs each."""


def watch_lookup(recorder: CompileRecorder, cache: Any, key: Any) -> Watching:
    """Watch `ProgramCache.__getitem__`. A program's guards are the parts of its key."""
    code = code_of(key.function_spec.dygraph_function)
    if code is None or code.co_filename.startswith(JIT_FOLDER):  # SOT builds its graphs so too.
        return
    older, started = [runner for _, runner in cache._caches.values()], time.perf_counter()
    outcome = yield
    seconds = time.perf_counter() - started
    if outcome.error:
        return
    concrete, runner = outcome.result
    program = _programs.get(runner)
    if program is None:
        entry = CacheEntry(qualified_name(code), start_of(code), source=str(concrete.main_program))
        program = _programs[runner] = _Program(entry, dict(_facts(key)))
        entry.ops = tuple(_ops(concrete.main_program.global_block(), {}))
        entry.chain = recorder.chain(
            Condition(subject, f"{subject} == {fact.text}", subject, fact.text)
            for subject, fact in program.facts.items()
        )
    recorder.log.note(
        f"{program.entry.function} was compiled whole, with full_graph=True. Paddle does that from "
        "its source, so it has no steps."
    )
    if any(runner is each for each in older):
        recorder.hit(program.entry)
    else:
        attempts = [_attempt(recorder, program, _programs.get(each)) for each in reversed(older)]
        program.entry.seconds = seconds
        recorder.translated(program.entry, attempts, compiler="paddle-full-graph")


def _attempt(recorder: CompileRecorder, new: _Program, old: _Program | None) -> Attempt:
    if old is None:  # No recording has seen it, and Paddle keeps only a hash of its key.
        entry = CacheEntry(new.entry.function, new.entry.start, recorded=False)
        return recorder.attempt(entry, {})
    answers: Answers = {}
    for subject, fact in old.facts.items():
        now = new.facts.get(subject)
        if now is None:
            answers[subject] = None
        elif now != fact:
            texts = differing_parts(fact.value, now.value) or (fact.text, now.text)
            answers[subject] = [Difference(subject, *texts)]
    return recorder.attempt(old.entry, answers)


def _facts(key: Any) -> Iterator[tuple[str, _Fact]]:
    names = key.function_spec.args_name
    for index, value in enumerate(key.input_args_with_spec):
        yield from _facts_of(names[index] if index < len(names) else f"args[{index}]", value)
    for name, value in key.input_kwargs_with_spec.items():
        yield from _facts_of(name, value)
    yield from _facts_of("training", key.kwargs.get("is_train"))


def _facts_of(name: str, value: Any) -> Iterator[tuple[str, _Fact]]:
    kind = type(value)
    if issubclass(kind, paddle.static.InputSpec):
        yield f"type({name})", _Fact("Tensor", None)
        yield f"{name}.shape", _Fact(str(list(value.shape)), None)
        yield f"{name}.dtype", _Fact(str(value.dtype).rpartition(".")[2].lower(), None)
        yield f"{name}.stop_gradient", _Fact(str(value.stop_gradient), None)
        return
    yield f"type({name})", _Fact(kind.__name__, None)
    if kind in (list, tuple):
        yield f"len({name})", _Fact(str(len(value)), None)
        for index, item in enumerate(value):
            yield from _facts_of(f"{name}[{index}]", item)
    elif kind is dict:
        yield f"list({name})", _Fact(f"[{', '.join(sorted(map(describe, value)))}]", None)
        for item_key, item in value.items():
            yield from _facts_of(f"{name}[{describe(item_key)}]", item)
    else:
        yield name, _Fact(describe(value), value if kind in _BY_VALUE else id(value))


def _ops(block: Any, names: dict[int, str]) -> Iterator[GraphOp]:
    """The ops of a block and of the branches and loops in it. `names` is by the values' ids."""
    for op in block.ops:
        for inner in op.blocks():
            yield from _ops(inner, names)
        inputs = tuple(names[it.id] for it in op.operands_source() if it.id in names)
        attributes = op.attrs()
        given = attributes.get("parameter_name") or attributes.get("name", "")
        for result in op.results():
            names[result.id] = _input_name(given) if given else f"t{len(names)}"
        if op.name().startswith(_PLUMBING):
            continue
        tensors = [it for it in op.results() if it.is_dense_tensor_type()]
        stack = parse_traceback("\n".join(op.callstack)) if op.has_attr("op_callstack") else []
        yield GraphOp(
            op.name().partition(".")[2],
            inputs,
            tuple(names[result.id] for result in op.results()),
            ", ".join(wording.array(it.dtype, it.shape) for it in tensors),
            user_line(resolve(stack)),
        )


def _input_name(name: str) -> str:
    """The user's name for an input: `x`, for Paddle's `_jst.0.x.0`."""
    return name.split(".")[2] if name.startswith("_jst.") else name
