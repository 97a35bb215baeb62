"""What a public module shows: its `__all__`, and an error for any other name of Paddle's."""

import difflib
import sys
from collections.abc import Iterable
from typing import NoReturn

_ENGINE = "sot_notebook.engine"


def missing_name(owner: str, name: str, known: Iterable[str]) -> AttributeError:
    similar = difflib.get_close_matches(name, list(known), 1, 0.8)
    is_aliased = sys.modules.get("paddle") is sys.modules[_ENGINE]
    remedy = "leave out use_engine_as_paddle()" if is_aliased else "use `import paddle`"
    return AttributeError(
        f"{owner.replace(_ENGINE, 'paddle')}.{name} is not in sot_notebook's engine"
        + (f" (did you mean {similar[0]}?)" if similar else "")
        + f". If Paddle has it, {remedy}: the same magics work on real PaddlePaddle."
    )


class MissingModules:
    """The last finder that Python asks. It words a missing submodule as a missing name."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name.startswith(f"{_ENGINE}."):
            owner, _, child = name.rpartition(".")
            known = vars(sys.modules[owner]).get("__all__", ())
            # With the module's name on it, `from ... import` would put its own words in its place.
            raise ModuleNotFoundError(*missing_name(owner, child, known).args)


def publish(module: str) -> None:
    """Call last in a public module. With a visible `__getattr__`, mypy would accept any name."""
    names = vars(sys.modules[module])

    def refuse(name: str) -> NoReturn:
        raise missing_name(module, name, names["__all__"])

    names.setdefault("__getattr__", refuse)
    names["__dir__"] = lambda: names["__all__"]
