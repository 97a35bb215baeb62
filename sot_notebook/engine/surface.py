"""What a public module shows: its `__all__`, and an error for any other name of Paddle's."""

import difflib
import sys
from collections.abc import Iterable
from typing import NoReturn


def missing_name(owner: str, name: str, known: Iterable[str]) -> AttributeError:
    similar = difflib.get_close_matches(name, list(known), 1, 0.8)
    return AttributeError(
        f"{owner.replace('sot_notebook.engine', 'paddle')}.{name} is not in sot_notebook's engine"
        + (f" (did you mean {similar[0]}?)" if similar else "")
        + ". If Paddle has it, use `import paddle`: the same magics work on real PaddlePaddle."
    )


def publish(module: str) -> None:
    """Call last in a public module. With a visible `__getattr__`, mypy would accept any name."""
    names = vars(sys.modules[module])

    def refuse(name: str) -> NoReturn:
        raise missing_name(module, name, names["__all__"])

    names.setdefault("__getattr__", refuse)
    names["__dir__"] = lambda: names["__all__"]
