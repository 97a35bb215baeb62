"""The way into a public function, which takes Paddle 3's aliases, such as `dim=` for `axis=`.

When a call fails, it also names an argument that should have been a tensor.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

from sot_notebook.engine.core.state import graph_op
from sot_notebook.engine.core.tensor import Parameter, Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])

_ALIASES = {
    "x": "input",
    "arr": "input",
    "y": "other",
    "axis": "dim",
    "start_axis": "start_dim",
    "stop_axis": "end_dim",
    "epsilon": "eps",
    "label": "target",
    "trainable": "requires_grad",
}
_SIZED = frozenset({"empty", "ones", "rand", "randn", "zeros"})
"""These also take their sizes one by one: `zeros(2, 3)`."""
_SPECIAL = {
    **{name: {"shape": "size"} for name in (*_SIZED, "full")},
    **{name: {"x": "tensors"} for name in ("concat", "stack")},
    "linspace": {"stop": "end", "num": "steps"},
    "norm": {"p": "ord"},
    "pow": {"y": "exponent"},
    "roll": {"axis": "dims"},
}
# With `dim=` PyTorch's functions of these names compute something else, or return more.
_UNLIKE = frozenset({"gather", "max", "median", "min", "sort", "split"})


def aliased(function: _Function) -> _Function:
    """`function`, taking the aliases of its parameters too."""
    return _with_aliases(function, _aliases_of(function))


def aliased_ops(names: Mapping[str, Any], *, methods: bool = False) -> dict[str, Any]:
    """Replacements for the graph ops in a module or a class that have aliases."""
    replacements = {}
    for name, function in names.items():
        if not name.startswith("_") and getattr(function, "is_graph_op", False):
            aliases = _aliases_of(function)
            # A method is given its input as `self`, and so is spared the cost of a wrapper.
            if aliases.keys() - {"input"} if methods else aliases:
                replacements[name] = graph_op(_with_aliases(function, aliases))
    return replacements


def alias_methods() -> None:
    """Call once every method is attached to Tensor."""
    for name, method in aliased_ops(vars(Tensor), methods=True).items():
        setattr(Tensor, name, method)
    Parameter.__init__ = aliased(Parameter.__init__)  # type: ignore[method-assign]


def _aliases_of(function: Callable[..., Any]) -> dict[str, str]:
    code = function.__code__
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    table = _ALIASES | _SPECIAL.get(function.__name__, {})
    return {
        alias: parameter
        for parameter, alias in table.items()
        if parameter in parameters and alias not in parameters
    }


def _with_aliases(function: _Function, aliases: Mapping[str, str]) -> _Function:
    sized = function.__name__ in _SIZED

    def respell(*args: Any, **kwargs: Any) -> Any:
        if sized and len(args) > 1 and isinstance(args[1], int):
            args = (args,)
        if kwargs:
            for alias in aliases.keys() & kwargs.keys():
                _check(function.__name__, alias, aliases[alias], kwargs)
                kwargs[aliases[alias]] = kwargs.pop(alias)
        try:
            return function(*args, **kwargs)
        except (AttributeError, TypeError, ValueError):
            _require_tensors(function, args, kwargs)
            raise

    functools.update_wrapper(respell, function)
    # The translator takes whatever has `__wrapped__` for a user's wrapper around an op.
    del vars(respell)["__wrapped__"]
    vars(respell)["__signature__"] = inspect.signature(function)
    return cast(_Function, respell)


def _require_tensors(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> None:
    given = dict(zip(function.__code__.co_varnames, args, strict=False), **kwargs)
    for name, value in given.items():
        if function.__annotations__.get(name) is Tensor and not isinstance(value, Tensor):
            raise TypeError(
                f"{function.__name__}: {name} must be a Tensor, not {type(value).__name__}"
            ) from None


def _check(name: str, alias: str, parameter: str, kwargs: Mapping[str, Any]) -> None:
    if parameter in kwargs:
        raise TypeError(f"{name}() got both {parameter}= and its alias {alias}=")
    if name in _UNLIKE and alias == "dim":
        raise TypeError(
            f"{name}() takes axis=, not dim=: it does not give the result of PyTorch's {name}"
        )
