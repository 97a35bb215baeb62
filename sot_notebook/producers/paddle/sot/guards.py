"""Reads SOT's guards, which are one long `and`, and finds every clause that a call fails."""

import ast
import re
from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Any

from sot_notebook.producers.compiler import wording
from sot_notebook.producers.compiler.guard_evaluation import RunsUserCodeError, evaluate
from sot_notebook.producers.compiler.guards import (
    Answers,
    Condition,
    Difference,
    is_part,
    requirement,
    where_strings_differ,
)
from sot_notebook.producers.paddle.sot.values import as_written, describe
from sot_notebook.support.frames import is_library

_READ = re.compile(r"frame\.f_\w+\['[^']+'\](?:\.\w+|\[[^\[\]]+\])*")
_TYPE = re.compile(r"id\(type\((.*)\)\) == \d+")
_IDENTITY = re.compile(r"id\((.*)\) == \d+")
_COMPARISON = re.compile(r"(.+?) (?:==|is) (?!not )(.+)")
_HELD = re.compile(r"__object_\d+(\(\))?|paddle\.core\.[\w.]+\(\d+\)")
_INTERNAL = re.compile(r"^builtins\.|\.is_dist\(\)|^__object_\d+\(\) is not None")


class SotGuard:
    """The guard of one cache entry, to be tried on the frame of one call."""

    def __init__(self, guard: Any, frame: Any) -> None:
        self._guard = guard
        self._scope = {**guard.__globals__, "frame": frame}

    def conditions(self) -> Iterator[Condition]:
        source = getattr(self._guard, "inlined_expr", "").removeprefix("lambda frame: ")
        tree = ast.parse(source or "True", mode="eval").body
        is_chain = isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And)
        # Offsets are in bytes. Slicing is several times faster than unparsing.
        encoded = source.encode()
        clauses = tree.values if isinstance(tree, ast.BoolOp) and is_chain else [tree]
        codes = (encoded[clause.col_offset : clause.end_col_offset].decode() for clause in clauses)
        return map(self._condition, (code for code in dict.fromkeys(codes) if _has_subject(code)))

    def answers(self, conditions: Mapping[str, Condition]) -> Answers:
        """Try each clause of the guard on the frame.

        Clauses about a value, or its parts, are not tried once it is of the wrong kind.
        """
        answers: Answers = {}
        wrong: list[str] = []
        for code in self._in_order(conditions):
            condition = conditions[code]
            reached = not any(is_part(condition.subject, subject) for subject in wrong)
            holds = self._holds(code) if reached else None
            if holds is None:
                answers[code] = None
            elif not holds:
                answers[code] = [self._explain(condition)]
                wrong.append(condition.subject)
        # SOT may check a layer's parts before the layer. Once it is another, so are they.
        for code in answers:
            subject = conditions[code].subject
            if any(subject != whole and is_part(subject, whole) for whole in wrong):
                answers[code] = None
        return answers

    def _in_order(self, conditions: Mapping[str, Condition]) -> list[str]:
        """The order in which SOT tries them: a type comes before what relies on it."""
        return sorted(conditions, key=getattr(self._guard, "inlined_expr", "").find)

    def _evaluate(self, source: str) -> Any:
        return evaluate(source, self._scope)

    def _holds(self, code: str) -> bool | None:
        try:
            return bool(self._evaluate(code))
        except RunsUserCodeError:
            return None
        except Exception:
            # SOT, too, takes a guard that raises for a miss.
            return False

    def _condition(self, code: str) -> Condition:
        read = _READ.search(code)
        subject = as_written(read[0]) if read else ""
        internal = bool(_INTERNAL.search(code))
        # Only an id is kept, so the name is known only while the guard passes.
        if match := _TYPE.fullmatch(code):
            holds = self._holds(code)
            expected = type(self._evaluate(match[1])).__name__ if holds else "another type"
            text = f"type({subject}) is {expected if holds else 'unchanged'}"
        elif match := _IDENTITY.fullmatch(code):
            holds = self._holds(code)
            expected = describe(self._evaluate(match[1])) if holds else "another object"
            text = f"{subject} is {expected if holds else 'the same object'}"
        elif (match := _COMPARISON.fullmatch(code)) and _HELD.fullmatch(match[2]):
            held = self._evaluate(match[2])
            internal = internal or (type(held) is CodeType and is_library(held.co_filename))
            subject, expected = as_written(match[1]), describe(held)
            text = f"{subject} is {expected}"
        else:
            text = wording.shorten(as_written(code), 200)
            is_constant = match and not _READ.search(match[2])
            expected = wording.shorten(match[2]) if match and is_constant else ""
        return Condition(code, text, subject, expected, internal)

    def _explain(self, condition: Condition) -> Difference:
        code, subject, expected = condition.key, condition.subject, condition.expected
        try:
            if match := _TYPE.fullmatch(code):
                actual = type(self._evaluate(match[1])).__name__
                return Difference(f"type({subject})", expected, actual)
            if expected and (match := _IDENTITY.fullmatch(code) or _COMPARISON.fullmatch(code)):
                name = as_written(match[1]).removesuffix(".__code__")
                value = self._evaluate(match[1])
                parts = where_strings_differ(match.groups()[-1], value)
                return Difference(name, *parts or (expected, describe(value)))
            if reads := list(dict.fromkeys(_READ.findall(code))):
                found = ", ".join(describe(self._evaluate(read)) for read in reads)
                subject = ", ".join(map(as_written, reads))
                return Difference(subject, requirement(condition.text, subject), found)
        except Exception:
            return Difference(subject, "present", "missing")
        return Difference("an object that the graph uses", "alive", "freed")


def _has_subject(code: str) -> bool:
    return code not in ("", "True")
