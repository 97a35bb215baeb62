"""Compares the public surface with public_api.txt. Run as a module, it records additions."""

import ast
import sys
from itertools import chain
from pathlib import Path

from tests.release.surface import sections

RECORD = Path(__file__).with_name("public_api.txt")
PROMISE = """\
A program written against a release, through the functions, classes, arguments, magics or flags that
it offered, keeps working in every later one."""


def lines_of(text):
    return [line for line in text.splitlines() if line and not line.startswith("#")]


def offered():
    return [*chain.from_iterable(sections(inherited=True).values())]


def written():
    """What the record should hold."""
    preface = f"{PROMISE}\n`make api` writes this file. `engine` is `sot_notebook.engine`."
    parts = ["\n".join(f"# {line}" for line in preface.splitlines())]
    parts += ["\n".join([f"## {heading}", *lines]) for heading, lines in sections().items()]
    return "\n\n".join(parts) + "\n"


def complaint(promised, lines):
    """What to say about the promised lines that `lines` do not keep; empty if all are kept."""
    now = {_name(line): line for line in lines}
    broken = [
        f"  promised: {line}\n  now:      {now.get(_name(line), '(gone)')}"
        for line in promised
        if not _keeps(now.get(_name(line)), line)
    ]
    advice = "Keep the old form working, as an alias or a default if need be."
    return "\n".join([f"This breaks our promise.\n{PROMISE}", *broken, advice]) if broken else ""


def _name(line):
    return line.partition("(")[0].partition(" = ")[0].partition(": ")[0]


def _keeps(new, old):
    if new is None or new == old:
        return new == old
    if "(" not in old:
        return new.startswith(f"{old}(")
    return "(" in new and _accepts(_parameters(new), _parameters(old))


def _accepts(new, old):
    """Whether every call that fits `old` means the same to `new`."""
    for name, (place, default) in old.items():
        if name not in new:
            return False
        new_place, new_default = new[name]
        if place not in (new_place, None) or default not in (new_default, None):
            return False
    return all(default is not None for name, (_, default) in new.items() if name not in old)


def _parameters(line):
    """Each parameter's position and default, or None for either. `*args` keeps its position."""
    given = ast.parse(f"def f{line[line.index('(') :]}: pass").body[0].args
    positional = [f"/{each.arg}" for each in given.posonlyargs] + [each.arg for each in given.args]
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults
    found = {name: (place, defaults[place]) for place, name in enumerate(positional)}
    for each, default in zip(given.kwonlyargs, given.kw_defaults, strict=True):
        found[each.arg] = None, default
    if given.vararg:
        found["*"] = len(positional), ast.Tuple([])
    if given.kwarg:
        found["**"] = None, ast.Tuple([])
    return {name: (place, value and ast.unparse(value)) for name, (place, value) in found.items()}


if __name__ == "__main__":
    if broken := complaint(lines_of(RECORD.read_text(encoding="utf-8")), offered()):
        sys.exit(broken)
    RECORD.write_text(written(), encoding="utf-8")
