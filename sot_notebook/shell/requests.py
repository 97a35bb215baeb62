"""The magics' options, and what a line or cell asks for when the two magics are stacked."""

import argparse
import re
from collections.abc import Callable
from dataclasses import dataclass
from keyword import iskeyword
from typing import Any, TypeVar

from IPython.core.error import UsageError
from IPython.core.magic_arguments import argument, magic_arguments

from sot_notebook.producers.table import PRODUCERS
from sot_notebook.trace.backward import DEFAULT_DETAILED_PASSES, WARNING_KINDS
from sot_notebook.trace.log import DEFAULT_MAX_STEPS

_Magic = TypeVar("_Magic", bound=Callable[..., Any])


def _name(text: str) -> str:
    if not text.isidentifier() or iskeyword(text):
        raise argparse.ArgumentTypeError(f"{text!r} cannot be the name of a variable")
    return text


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 0 or more")
    return int(text)


def _limit(name: str, default: int, summary: str) -> argument:
    summary = f"{summary} By default, {default:,}."
    return argument(name, metavar="N", type=_count, default=default, help=summary)


_SHARED = [
    argument(
        "-o",
        "--output",
        metavar="NAME",
        type=_name,
        help="Bind the result to NAME, also when the code raises.",
    ),
    argument("--on", choices=[*PRODUCERS], help="What to observe. By default, what the code uses."),
    argument("--text", action="store_true", help="Print the result as text, without the views."),
    argument("-q", "--quiet", action="store_true", help="Show no result."),
]
_OPTIONS = {
    "sot": [
        *_SHARED,
        argument("--fresh", action="store_true", help="Forget cached translations first."),
        argument("--strict", action="store_true", help="Raise at a break or a fallback."),
        _limit("--max-steps", DEFAULT_MAX_STEPS, "How many steps to keep."),
    ],
    "backward_debug": [
        *_SHARED,
        argument(
            "--ignore",
            metavar="KIND",
            action="append",
            choices=WARNING_KINDS,
            help="Leave out one kind of warning, such as mode. It may be given more than once.",
        ),
        _limit(
            "--detailed-passes",
            DEFAULT_DETAILED_PASSES,
            "For how many healthy passes to observe every op. Later ones cost little.",
        ),
        argument(
            "--fingerprint",
            metavar="NAME",
            type=_name,
            help="Also take a fingerprint for compare(), and bind it to NAME.",
        ),
        argument("--stop", action="store_true", help="Raise BadStep before a NaN is applied."),
        argument("--watch", action="store_true", help="Observe every later cell as one run."),
        argument("--no-watch", action="store_true", help="End that."),
    ],
}
_TAKES_VALUE = {
    name
    for options in _OPTIONS.values()
    for option in options
    if option.kwds.get("action", "append") == "append"
    for name in option.args
}
_CELL_MAGIC = re.compile(r"\s*(%%\w+)")
_STACKED = re.compile(rf"\s*(%%?)({'|'.join(_OPTIONS)})(?!\S)([^\n]*)\n?")


def with_options(magic: _Magic) -> _Magic:
    """Give the magic of this name its parser, and the options in its help."""
    for option in reversed(_OPTIONS[magic.__name__]):
        option(magic)
    magic_arguments()(magic)
    # A later option would make today's abbreviation ambiguous.
    magic.parser.allow_abbrev = False  # type: ignore[attr-defined]
    return magic


@dataclass(frozen=True, slots=True)
class Request:
    magics: dict[str, argparse.Namespace]
    """The options of each magic, outermost first."""
    cell: str | None
    """All that stands under the first magic. None in the line form."""
    body: str
    skipped: int
    """How many lines of stacked magics came before `body`."""

    @property
    def name(self) -> str:
        return next(iter(self.magics))

    @property
    def is_post_mortem(self) -> bool:
        bare = self.cell is None and not self.body.partition("#")[0]
        return bare and [*self.magics] == ["backward_debug"]

    @property
    def caveats(self) -> tuple[str, ...]:
        inner = _CELL_MAGIC.match(self.body)
        if self.cell is None or inner is None:
            return ()
        return (
            f"{inner[1]} runs the code itself, so the cell's own lines are not followed. "
            f"Put {inner[1]} above %%{self.name}.",
        )

    @property
    def on(self) -> str | None:
        named = {options.on for options in self.magics.values()} - {None}
        if len(named) > 1:
            raise UsageError("Stacked magics observe one framework, but their --on options differ.")
        return next(iter(named), None)


def read_request(owner: object, name: str, line: str, cell: str | None) -> Request:
    """Parse a magic of `owner`, and the other one too if it comes straight after."""
    magics: dict[str, argparse.Namespace] = {}
    prefix, skipped, whole = "%" if cell is None else "%%", 0, cell
    while True:
        if name in magics:
            raise UsageError(f"{prefix}{name} is given twice.")
        words, rest = _split(line)
        magics[name] = getattr(owner, name).parser.parse_args(words)
        if cell is not None and rest and not rest.startswith("#"):
            raise UsageError(f"%%{name} takes only options. Put {rest!r} on the next line.")
        body = rest if cell is None else cell
        stacked = _STACKED.match(body)
        if stacked is None or stacked[1] != prefix:
            return Request(magics, whole, body, skipped)
        name, line = stacked[2], stacked[3]
        if cell is not None:
            cell, skipped = cell[stacked.end() :], skipped + stacked[0].count("\n")


def _split(line: str) -> tuple[list[str], str]:
    """The options that start a line, and the rest exactly as it was typed."""
    words: list[str] = []
    for word in re.finditer(r"\S+", line):
        if word[0] == "--":
            return words, line[word.end() :].strip()
        if not word[0].startswith("-") and not (words and words[-1] in _TAKES_VALUE):
            return words, line[word.start() :].strip()
        words.append(word[0])
    return words, ""
