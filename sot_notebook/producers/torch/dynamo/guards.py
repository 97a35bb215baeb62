"""Reads Dynamo's tree of guards, and finds every one that a call fails.

Dynamo stops at the first failure. This goes on, but like Dynamo it never looks inside a value
whose own guards failed.
"""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch

from sot_notebook.producers.compiler import wording
from sot_notebook.producers.compiler.guard_evaluation import RunsUserCodeError, evaluate
from sot_notebook.producers.compiler.guards import (
    Answers,
    Condition,
    Difference,
    requirement,
    where_strings_differ,
)
from sot_notebook.producers.torch import versions
from sot_notebook.producers.torch.dynamo.values import as_written, describe

_TYPE = re.compile(r"___check_type_id\((.*), \d+\)(?:, type=<\w+ '(?:.*\.)?(\w+)'>)?")
_IDENTITY = re.compile(r"___check_obj_id\((.*), \d+\)(?:, type=<\w+ '(?:.*\.)?(\w+)'>)?")
_TENSOR = re.compile(
    r"check_tensor\(.*, (?P<type>\w+), DispatchKeySet\((?P<keys>.*)\), torch\.(?P<dtype>\w+), "
    r"device=\w+, requires_grad=(?P<grad>\w+), size=(?P<size>\[.*\]), stride=(?P<stride>\[.*\])\)"
)
_COMPARISON = re.compile(r"(.+?) (==|is) (.+)")
_SIZE = re.compile(r"\.size\(\)\[")
_READ = re.compile(r"[LG]\['\w+'\](?:\.\w+(?:\(\))?|\[[^\[\]]+\])*")
_GLOBAL_STATE = "___check_global_state()"
_STATE_NAMES = {"grad_mode": "grad mode", "autocast_state": "autocast"}
_INTERNAL = re.compile(
    r"__import_torch|__builtins_dict__|___dict_contains|_dynamo_\w+|_hooks\b|__dict__"
    r"|\._(modules|parameters|buffers)\b(?!\[)|___check_torch_function|utils_device"
)

_UNREADABLE = (AttributeError, LookupError, TypeError, SyntaxError, RunsUserCodeError)
_BACKEND = Condition("backend", "the backend and its options are the same", "", "")
_FREED = Condition("freed", "the objects that it was made for are alive", "", "")


def is_invalidated(manager: Any) -> bool:
    return hasattr(manager, "invalidation_reason")


class GuardTree:
    """The guards of one cache entry, to be tried on the locals of one call if there are any."""

    def __init__(self, manager: Any, f_locals: Mapping[str, object] | None) -> None:
        self._manager = manager
        self._scope: dict[str, object] = {}
        if f_locals is not None and manager.global_scope is not None:
            self._scope = {**manager.global_scope, **manager.closure_vars, "L": f_locals}

    def conditions(self) -> Iterator[Condition]:
        """Each guard of the entry, once.

        Given locals must be those that the entry was made for: they name what it expects.
        """
        if is_invalidated(self._manager):
            yield _FREED
            return
        yield _BACKEND
        seen = set()
        for node in _descendants(self._manager.root):
            for leaf in node.get_leaf_guards():
                for code in _parts(leaf):
                    if code not in seen:
                        seen.add(code)
                        yield self._condition(code, node.get_source())
        for code in self._epilogue():
            yield self._condition(code, next(iter(_READ.findall(code)), ""))

    def answers(self, conditions: Mapping[str, Condition]) -> Answers:
        if is_invalidated(self._manager):
            freed = self._manager.invalidation_reason.partition("because ")[2]
            subject = as_written(freed.removesuffix(" got deallocated"))
            return {_FREED.key: [Difference(subject, "an object that has been freed", "another")]}
        answers: Answers = {}
        self._visit(self._manager.root, conditions, answers)
        for code in self._epilogue():
            # These relate several values, which must each be of the right kind first.
            try:
                passed = self._evaluate(code)
            except Exception:
                answers[code] = None
            else:
                if not passed:
                    answers[code] = self._explain(conditions[code], None)
        if not answers and self._manager.check(self._evaluate("L")):
            earlier = "that of an earlier torch.compile"
            answers[_BACKEND.key] = [Difference("the backend", earlier, "another")]
        return answers

    def _epilogue(self) -> Iterator[str]:
        for leaf in self._manager.root.get_epilogue_lambda_guards():
            yield from _parts(leaf)

    def _evaluate(self, source: str) -> Any:
        return evaluate(source, self._scope)

    def _visit(self, node: Any, conditions: Mapping[str, Condition], answers: Answers) -> None:
        source, leaves = node.get_source(), node.get_leaf_guards()
        is_root = node is self._manager.root
        try:
            value = self._evaluate(source)
        except _UNREADABLE as error:
            codes = list(_codes(node))
            answers.update(dict.fromkeys(codes))
            if codes and isinstance(error, AttributeError | LookupError):
                answers[codes[0]] = [Difference(as_written(source), "present", "missing")]
            return
        for leaf in leaves:
            code = self._first_failure(leaf, value)
            if code is None:
                continue
            if not is_root and not _is_relational(leaf):
                passed = leaves[: leaves.index(leaf)]
                spared = {part for earlier in passed for part in _parts(earlier)}
                answers.update(dict.fromkeys(part for part in _codes(node) if part not in spared))
                answers[code] = self._explain(conditions[code], value)
                return
            answers[code] = self._explain(conditions[code], value)
        for child in _children(node):
            self._visit(child, conditions, answers)

    def _first_failure(self, leaf: Any, value: object) -> str | None:
        codes = _parts(leaf)
        if not _is_relational(leaf):
            return None if leaf(value) else codes[0]
        # Such a guard remembers the values it is called with, so only its text may be run.
        try:
            return next((code for code in codes if not self._holds(code)), None)
        except _UNREADABLE:
            return None

    def _holds(self, code: str) -> bool:
        if code.startswith("check_no_aliasing"):
            return not self._aliases(code)
        return bool(self._evaluate(code))

    def _aliases(self, code: str) -> list[str]:
        """The first two arguments of `check_no_aliasing(...)` that are one tensor."""
        first: dict[int, str] = {}
        call: Any = ast.parse(code, mode="eval").body
        for source in map(ast.unparse, call.args):
            if (earlier := first.setdefault(id(self._evaluate(source)), source)) != source:
                return [as_written(earlier), as_written(source)]
        return []

    def _condition(self, code: str, source: str) -> Condition:
        subject, expected = _readable(source), "true"
        internal = bool(_INTERNAL.search(code))
        if code.startswith(_GLOBAL_STATE):
            text = "grad mode, autocast and the other global settings are unchanged"
            # Older versions leave the settings out of the text, so only a new entry's are known.
            now = versions.global_state() if self._scope else ""
            expected = code.partition(" against ")[2] or now
        elif code.startswith("check_no_aliasing"):
            text, subject = "no tensor is passed twice", ""
        elif match := _TENSOR.match(code):
            expected = f"Tensor({match['dtype']}{match['size'].replace('None', '?')})"
            text = f"{subject} is {expected} with requires_grad={match['grad']}"
        elif match := _TYPE.match(code):
            expected = match[2] or self._type_name(match[1])
            text = f"type({subject}) is {expected}"
        elif match := _IDENTITY.match(code):
            expected = f"<{match[2] or 'object'}>"
            if self._scope and not internal:
                with suppress(*_UNREADABLE):
                    expected = describe(self._evaluate(source))
            text = f"{subject} is {expected}"
        else:
            text = wording.shorten(_readable(code), 200)
        return Condition(code, text, subject, expected, internal)

    def _type_name(self, source: str) -> str:
        """The name of the type that a guard expects, of which older versions give only the id."""
        with suppress(*_UNREADABLE):
            if self._scope:
                return type(self._evaluate(source)).__name__
        return "another type"

    def _explain(self, condition: Condition, value: Any) -> list[Difference]:
        code, subject = condition.key, condition.subject
        if code.startswith(_GLOBAL_STATE):
            return list(_global_changes(condition.expected))
        if code.startswith("check_no_aliasing"):
            return [Difference(" is ".join(self._aliases(code)), "False", "True")]
        if match := _TENSOR.match(code):
            return list(_tensor_changes(condition, match, value))
        if _TYPE.match(code):
            return [Difference(f"type({subject})", condition.expected, type(value).__name__)]
        if _IDENTITY.match(code):
            name = subject.removesuffix(".__code__")
            return [Difference(name, condition.expected, describe(value))]
        return [self._compare(condition, value)]

    def _compare(self, condition: Condition, value: object) -> Difference:
        code = condition.key
        match = _COMPARISON.fullmatch(code)
        reads = list(dict.fromkeys(_READ.findall(code)))
        try:
            if match and not _READ.search(match[3]):
                actual = self._evaluate(match[1])
                parts = where_strings_differ(match[3], actual)
                return Difference(
                    _readable(match[1]), *parts or (_readable(match[3]), describe(actual))
                )
            found = ", ".join(describe(self._evaluate(read)) for read in reads)
        except Exception:
            # Not every guard's text is an expression that can be run.
            reads, found = [], describe(value)
        subject = ", ".join(map(_readable, reads)) or condition.subject
        return Difference(subject, requirement(condition.text, subject), found)


def _readable(code: str) -> str:
    return as_written(_SIZE.sub(".shape[", code))


def _parts(leaf: Any) -> list[str]:
    """A guard's expressions, without the comments that follow them."""
    return [
        re.split(r"  # | \(HINT: ", part, maxsplit=1)[0].strip()
        for part in leaf.verbose_code_parts()
    ]


def _is_relational(leaf: Any) -> bool:
    return isinstance(leaf, torch._C._dynamo.guards.RelationalGuard)


def _children(node: Any) -> Iterator[Any]:
    if hasattr(node, "get_key_value_managers"):
        for pair in node.get_key_value_managers().values():
            yield from (manager for manager in pair if manager is not None)
    yield from node.get_child_managers()


def _descendants(node: Any) -> Iterator[Any]:
    yield node
    for child in _children(node):
        yield from _descendants(child)


def _codes(node: Any) -> Iterator[str]:
    for descendant in _descendants(node):
        for leaf in descendant.get_leaf_guards():
            if not _is_relational(leaf):
                yield from _parts(leaf)


def _global_changes(before: str) -> Iterator[Difference]:
    if not before:
        yield Difference("grad mode, autocast or another global setting", "one thing", "another")
        return
    now = json.loads(versions.global_state())
    for key, old in json.loads(before).items():
        if now[key] != old:
            yield Difference(_STATE_NAMES.get(key, key), _setting(old), _setting(now[key]))


def _setting(value: object) -> str:
    if isinstance(value, dict):
        value = any(value["enabled"])
    return ("on" if value else "off") if isinstance(value, bool) else str(value)


def _tensor_changes(condition: Condition, was: re.Match[str], now: Any) -> Iterator[Difference]:
    subject, kind = condition.subject, type(now)
    if not issubclass(kind, torch.Tensor):
        yield Difference(subject, condition.expected, describe(now))
        return
    with torch._C.DisableTorchFunction():
        facts = {
            f"type({subject})": (was["type"], kind.__name__),
            f"{subject}.dtype": (was["dtype"], str(now.dtype).removeprefix("torch.")),
            f"{subject}.requires_grad": (was["grad"], str(now.requires_grad)),
        }
        if not _fits(was["size"], now.shape):
            facts[f"{subject}.shape"] = was["size"].replace("None", "?"), str(list(now.shape))
        elif now.layout == torch.strided and not _fits(was["stride"], now.stride()):
            facts[f"{subject}.stride()"] = was["stride"], str(list(now.stride()))
        device = now.device.type
    if device not in was["keys"].lower():
        facts[f"{subject}.device"] = was["keys"].partition(",")[0].lower(), device
    changes = [Difference(name, *pair) for name, pair in facts.items() if pair[0] != pair[1]]
    yield from changes or [
        Difference(
            f"the dispatch of {subject}",
            was["keys"],
            "different (its device index, autocast or inference mode)",
        )
    ]


def _fits(pattern: str, sizes: tuple[int, ...]) -> bool:
    wanted = ast.literal_eval(pattern)
    return len(wanted) == len(sizes) and all(
        want in (None, size) for want, size in zip(wanted, sizes, strict=True)
    )
