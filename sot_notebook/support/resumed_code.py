"""Turns the frames of code that a compiler made around a graph break back into the user's.

For `h`, Paddle's SOT runs `#h_84ae0` up to the break, which calls `$resume_0@h_af1a0` for the rest.
Dynamo runs `h` and then `torch_dynamo_resume_in_h_at_3`.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from types import CodeType

from sot_notebook.support.bytecode import RawInstruction, read_instructions
from sot_notebook.support.frames import Site
from sot_notebook.support.weak import WeakIdentityMap

DYNAMO_RESUMED = re.compile(r"torch_dynamo_resume_in_(.*)_at_\d+")
SOT_GENERATED = re.compile(r"^[#$]+(?:\$?resume_\d+@)*(.*?)(?:_[0-9a-f]{5})?$")
_RESUMED = re.compile(r"#?\$resume_|torch_dynamo_resume_in_")
_SHORTEST_COPY = 5
"""A shorter run of equal instructions may be chance, unless it ends both functions."""


@dataclass
class _Copy:
    """Code that holds stretches of `source`. SOT loses their lines, so we match them up."""

    instructions: Sequence[RawInstruction]
    source: CodeType
    continuations: Sequence[CodeType]

    @cached_property
    def offsets(self) -> dict[int, int]:
        """For each instruction that was copied, its offset in `source`."""
        ours, theirs = self.instructions, _instructions(self.source)
        matcher = SequenceMatcher(None, _contents(ours), _contents(theirs), autojunk=False)
        return {
            ours[here + step].offset: theirs[there + step].offset
            for here, there, size in matcher.get_matching_blocks()
            if size >= _SHORTEST_COPY or (here + size, there + size) == (len(ours), len(theirs))
            for step in range(size)
        }

    def source_offset(self, offset: int) -> int:
        """What was not copied serves the break, which is just before the first continuation."""
        own = _at_or_before(self.instructions, offset)
        if own in self.offsets:
            return self.offsets[own]
        copies = filter(None, map(_copies.get, self.continuations))
        resumes_at = min((start for each in copies for start in each.offsets.values()), default=0)
        return _at_or_before(_instructions(self.source), resumes_at - 1)


_copies: WeakIdentityMap[_Copy] = WeakIdentityMap()


def note_copy(copy: CodeType, source: CodeType, continuations: Sequence[CodeType] = ()) -> None:
    """Declare that SOT made `copy`, and the `continuations` that it calls, from `source`."""
    _copies[copy] = _Copy(_instructions(copy), source, continuations)
    for continuation in continuations:
        note_copy(continuation, source)


def is_noted(copy: CodeType, source: CodeType) -> bool:
    known = _copies.get(copy)
    return known is not None and known.source is source


def function_name(name: str) -> str:
    """The user's name for a function that a compiler generated to resume it after a break."""
    return SOT_GENERATED.sub(r"\1", DYNAMO_RESUMED.sub(r"\1", name))


def original_frames(sites: Iterable[Site]) -> Iterator[Site]:
    """A stack, innermost first, with one frame under its own name for each call of a function."""
    resumed = None
    for code, offset in sites:
        function = function_name(code.co_name)
        if function != resumed:
            yield _original_site(code, offset)
        resumed = function if _RESUMED.match(code.co_name) else None


def _original_site(code: CodeType, offset: int) -> Site:
    while copy := _copies.get(code):
        code, offset = copy.source, copy.source_offset(offset)
    name = function_name(code.co_name)
    return (code if name == code.co_name else code.replace(co_name=name)), offset


def _instructions(code: CodeType) -> list[RawInstruction]:
    return [each for each in read_instructions(code) if each.opname != "EXTENDED_ARG"]


def _contents(instructions: Iterable[RawInstruction]) -> list[tuple[str, str]]:
    """A copy has its jumps, variables and constants under other numbers."""
    return [
        (each.opname, "" if each.target is not None else each.argrepr or str(each.arg))
        for each in instructions
    ]


def _at_or_before(instructions: Iterable[RawInstruction], offset: int) -> int:
    return max((each.offset for each in instructions if each.offset <= offset), default=0)
