"""Everything that a program can use, as lines that are the same on every Python."""

import argparse
import ast
import dataclasses
import enum
import inspect
import re
import textwrap
import typing
from functools import cache
from types import ModuleType, NoneType, UnionType

import sot_notebook
from sot_notebook import commands, engine, jobs, magics, results, widgets
from sot_notebook.engine import flags
from sot_notebook.trace import translation
from sot_notebook.widgets.shelf import SotViews

# A program gets these from a call. It neither imports nor constructs them.
_GIVEN = (results.Measurements, results.ScriptRun, jobs.Job)
_NOT_CONSTRUCTED = (
    *_GIVEN,
    *(sot_notebook.Report, sot_notebook.StrictError, sot_notebook.Trace),
    *(sot_notebook.BadStep, sot_notebook.Comparison, sot_notebook.Fingerprint),
    *(engine.Tensor, engine.autograd.PyLayerContext, engine.dtype),
)
# The engine's own modules share these, so they have no underscore.
_UNDOCUMENTED = {engine.dtype: {"is_floating", "is_half", "is_plain", "kind", "numpy"}}
# Only the views and the text read these fields.
_FOR_DISPLAY = {
    translation.Handler: {"cleanup"},
    translation.Recompile: {"cause"},
    translation.Step: {"cached_graphs", "cached_turns", "cleanup"},
}
_PROTOCOL = re.compile(
    r"__(r?(add|sub|mul|truediv|floordiv|mod|pow|matmul|and|or|xor)|[lg][te]|neg|abs|invert"
    r"|(get|set|del)item|len|iter|contains|bool|int|float|index|array|call|enter|exit)__"
)


def sections(inherited=False):
    """Lines by heading. A class repeats the members of its base only with `inherited`."""
    modules = {"sot_notebook": sot_notebook} | dict(_submodules("engine", engine))
    exported = {
        f"{prefix}.{name}": getattr(module, name)
        for prefix, module in modules.items()
        for name in sorted(module.__all__)
    }
    exported = {"sot_notebook.__version__": sot_notebook.__version__} | exported
    exported |= {cls.__name__: cls for cls in _GIVEN}
    classes = {value: name for name, value in exported.items() if inspect.isclass(value)}
    found = {
        "Magics": [
            line
            for name in ("sot", "backward_debug")
            for line in _options(f"%%{name}", getattr(magics.SotMagics, name).parser)
        ],
        "Settings": [*_traits("%config SotViews", SotViews.class_own_traits(config=True))],
        "Command line": [*_options("python -m sot_notebook", commands._parser())],
        "Flags": [f"FLAGS_{name} = {flag.default!r}" for name, flag in flags._FLAGS.items()],
        "The widget of a result": [*_traits("widget", widgets.RunWidget.class_own_traits())],
        "The records in a result": _records([cls for cls in classes if _is_result(cls)]),
    }
    for name, value in exported.items():
        heading = name.rpartition(".")[0] or "Given by calls"
        if inspect.isclass(value):
            lines = _class(name, value, classes, inherited)
        else:
            lines = _value(name, value)
        found.setdefault(heading, []).extend(lines)
    return found


def _submodules(name, module):
    yield name, module
    for child in sorted(module.__all__):
        if isinstance(value := getattr(module, child), ModuleType):
            yield from _submodules(f"{name}.{child}", value)


def _is_ours(value):
    return getattr(value, "__module__", "").startswith("sot_notebook")


def _is_result(cls):
    return issubclass(cls, results._Result)


def _value(name, value):
    if callable(value):
        yield name + _signature(value)
        return
    yield name
    if dataclasses.is_dataclass(value) and not isinstance(value, engine.dtype):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(value))


def _class(name, cls, classes, inherited):
    constructed = _is_ours(cls.__init__) and cls not in _NOT_CONSTRUCTED
    yield name + (_signature(cls.__init__, bound=True) if constructed else "")
    members = _members(cls) - _UNDOCUMENTED.get(cls, set())
    # The root of its family only: classes in between are a way to share code.
    if root := next((base for base in reversed(cls.__mro__[1:]) if base in classes), None):
        yield f"{name} extends {classes[root]}"
        members -= set() if inherited else _members(root)
    elif issubclass(cls, Exception):
        yield f"{name} extends {next(it for it in cls.__mro__ if not _is_ours(it)).__name__}"
    if _is_result(cls):
        members |= {it for it in _fields(cls._record) if _is_offered(cls, it)}
    yield from (f"{name}.{member}" for member in sorted(members))


def _members(cls):
    if issubclass(cls, enum.Enum):
        return set(cls.__members__)
    members = {}
    for base in filter(_is_ours, reversed(cls.__mro__)):
        members |= dict.fromkeys(_assigned_to_self(base), "")
        members |= dict.fromkeys(inspect.get_annotations(base), "")
        for name, value in vars(base).items():
            if not hasattr(base, name):  # It only explains that the engine lacks this method.
                continue
            described = inspect.isfunction(value) or isinstance(value, classmethod | staticmethod)
            members[name] = ""
            if described and (name == "__call__" or not name.startswith("_")):
                function = getattr(value, "__func__", value)
                members[name] = _signature(function, bound=not isinstance(value, staticmethod))
    return {
        name + signature
        for name, signature in members.items()
        if not name.startswith("_") or _PROTOCOL.fullmatch(name)
    }


@cache
def _assigned_to_self(cls):
    names = set()
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls)))):
        match node:
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                names.add(name)
    return names


def _signature(function, bound=False):
    """Without annotations, and without `self` if it is `bound`."""
    parameters = [*inspect.signature(function).parameters.values()]
    if bound and parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL:
        del parameters[0]
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    # These defaults do not print as Python: <DebugMode.CHECK_ALL: 3>, <class 'module.Cache'>.
    return re.sub(r"<[^>]*?(\w+\.\w+)(: \d+|')>", r"\1", str(inspect.Signature(bare)))


def _is_offered(result, line):
    return re.match(r"\w+", line)[0] in result._fields()


def _records(results):
    """The fields of every record that can be reached from these."""
    roots = {result._record: result for result in results}
    reached = [*roots]
    for record in reached:
        for name, annotation in typing.get_type_hints(record).items():
            is_public = record not in roots or _is_offered(roots[record], name)
            for part in _parts(annotation) if is_public else ():
                if dataclasses.is_dataclass(part) and part not in reached:
                    reached.append(part)
    inner = reached[len(roots) :]
    return sorted(f"{record.__name__}.{field}" for record in inner for field in _fields(record))


def _fields(record):
    hints = typing.get_type_hints(record)
    for field in dataclasses.fields(record):
        if field.name in _FOR_DISPLAY.get(record, ()):
            continue
        yield f"{field.name}: {_type(hints[field.name])}"
        choices = (part for part in _parts(hints[field.name]) if isinstance(part, str))
        yield from (f"{field.name} can be {choice!r}" for choice in choices)
    yield from (name for name, value in vars(record).items() if isinstance(value, property))


def _parts(annotation):
    yield annotation
    for argument in typing.get_args(annotation):
        yield from _parts(argument)


def _type(annotation):
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        return "str"
    if origin in (typing.Union, UnionType):
        return " | ".join(map(_type, arguments))
    if origin is tuple:
        return f"tuple[{', '.join(map(_type, arguments))}]"
    return {NoneType: "None", ...: "..."}.get(annotation) or annotation.__name__


def _options(command, parser):
    yield command
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from _options(f"{command} {name}", subparser)
        elif not action.option_strings:
            yield f"{command} {action.metavar}"
        elif action.dest != "help":
            value = "" if action.nargs == 0 else f" VALUE = {action.default!r}"
            yield from (f"{command} {option}{value}" for option in action.option_strings)
            for choice in action.choices or ():
                yield f"{command} {action.option_strings[-1]} {choice}"


def _traits(owner, traits):
    for name, trait in sorted(traits.items()):
        if not name.startswith("_"):
            yield f"{owner}.{name} = {trait.default_value!r}"
            yield from (f"{owner}.{name} can be {each!r}" for each in getattr(trait, "values", ()))
