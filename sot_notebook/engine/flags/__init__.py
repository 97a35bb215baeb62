"""Paddle's debugging flags, from `FLAGS_*` variables and `set_flags`. They are process-wide."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from sot_notebook.engine.core import observers
from sot_notebook.engine.core.state import flags_in_force
from sot_notebook.engine.flags.checker import Checker
from sot_notebook.engine.flags.dumps import Dumper, append, for_this_process

_PREFIX = "FLAGS_"


@dataclass(frozen=True, slots=True)
class _Flag:
    default: bool | int | str
    allowed: range | None = None
    writes: Literal["file", "file per process"] | None = None
    links: Mapping[str, bool | int | str] = field(default_factory=dict)
    """What else is set while this flag is on. `{}` in a path stands for this flag's value."""


_STACK_LINKS: dict[str, bool | int | str] = {"enable_unique_name": True, "call_stack_level": 3}

# A flag comes before those that it links to.
_FLAGS = {
    "dump_api_and_gradnode_python_stack_dir": _Flag(
        "",
        links={
            "dump_api_python_stack_path": os.path.join("{}", "api_call_stack"),
            "dump_grad_node_forward_stack_path": os.path.join("{}", "gradnode_call_stack"),
        },
    ),
    "dump_api_python_stack_path": _Flag("", writes="file per process", links=_STACK_LINKS),
    "dump_grad_node_forward_stack_path": _Flag("", writes="file per process", links=_STACK_LINKS),
    "tensor_md5_checksum_output_path": _Flag("", writes="file", links={"enable_unique_name": True}),
    "tensor_md5_checksum_precision": _Flag(3, range(16)),
    "tensor_md5_checksum_use_binary_format": _Flag(False),
    "enable_unique_name": _Flag(False),
    "call_stack_level": _Flag(1, range(4)),
    "check_nan_inf": _Flag(False),
    "check_nan_inf_level": _Flag(0, range(4)),
    "check_cuda_error": _Flag(False),
}

_chosen: dict[str, Any] = {name: flag.default for name, flag in _FLAGS.items()}
flags_in_force.update(_chosen)
_dumper, _checker = Dumper(), Checker()


def value(name: str) -> Any:
    """A flag in force, by its name without the prefix."""
    return flags_in_force[name]


def get_flags(flags: str | Iterable[str]) -> dict[str, Any]:
    return {name: value(_known(name)) for name in ([flags] if isinstance(flags, str) else flags)}


def set_flags(flags: Mapping[str, Any]) -> None:
    """Set all of them or, on an error, none."""
    if not isinstance(flags, Mapping):
        raise TypeError(f"set_flags needs a dict, not {type(flags).__name__}")
    chosen = _chosen | {_known(name): _checked(name, given) for name, given in flags.items()}
    in_force: dict[str, Any] = dict(chosen)
    for name, flag in _FLAGS.items():
        if not (setting := in_force[name]):
            continue
        for linked, to in flag.links.items():
            in_force[linked] = to.format(setting) if isinstance(to, str) else to
        if flag.writes and setting != flags_in_force[name]:
            _touch(name, setting if flag.writes == "file" else for_this_process(setting))
    _chosen.update(chosen)
    flags_in_force.update(in_force)
    _arrange_observers()


def _known(name: str) -> str:
    if not str(name).startswith(_PREFIX) or name.removeprefix(_PREFIX) not in _FLAGS:
        known = ", ".join(_PREFIX + flag for flag in sorted(_FLAGS))
        raise ValueError(f"{name!r} is not a flag of this engine, which has {known}")
    return name.removeprefix(_PREFIX)


def _checked(name: str, given: Any) -> bool | int | str:
    flag = _FLAGS[_known(name)]
    if flag.allowed is not None:
        if type(given) is int and given in flag.allowed:
            return given
        expected = f"an integer from {flag.allowed[0]} to {flag.allowed[-1]}"
    elif isinstance(flag.default, bool):
        if isinstance(given, int) and given in (0, 1):
            return bool(given)
        expected = "True or False"
    else:
        if isinstance(given, str | os.PathLike):
            # Absolute, so that a later change of directory does not split the file.
            return os.path.abspath(given) if given else ""
        expected = "a path"
    raise ValueError(f"{name} must be {expected}, not {given!r}")


def _touch(name: str, path: str) -> None:
    try:
        append(path, "")
    except OSError as error:
        raise ValueError(f"{_PREFIX}{name}: cannot write {path}: {error.strerror}") from None


def _arrange_observers() -> None:
    if not value("enable_unique_name"):
        _dumper.restart_numbering()
    _dumper.api_stacks = value("dump_api_python_stack_path")
    _dumper.node_stacks = value("dump_grad_node_forward_stack_path")
    _dumper.checksums = value("tensor_md5_checksum_output_path")
    _dumper.precision = value("tensor_md5_checksum_precision")
    _dumper.binary = value("tensor_md5_checksum_use_binary_format")
    _checker.level = value("check_nan_inf_level")
    # The dumper first: the checker's lines then carry the names that it gives.
    for observer, flag in (_dumper, "enable_unique_name"), (_checker, "check_nan_inf"):
        observers.uninstall(observer)
        if value(flag):
            observers.install(observer, all_threads=True)


def _from_environment() -> dict[str, Any]:
    """Other `FLAGS_*` variables are meant for real Paddle, and are left alone."""
    found: dict[str, Any] = {}
    for name, flag in _FLAGS.items():
        if text := os.environ.get(_PREFIX + name):
            parsed = (
                int(text)
                if text.isdecimal()
                else {"true": True, "false": False}.get(text.lower(), text)
            )
            found[_PREFIX + name] = text if isinstance(flag.default, str) else parsed
    return found


set_flags(_from_environment())
