"""The error for a part of Paddle's API that the engine does not have."""

import difflib
import sys
from typing import NoReturn


def missing_name(module: str, name: str) -> AttributeError:
    paddle_name = module.replace("sot_notebook.engine", "paddle")
    similar = difflib.get_close_matches(name, vars(sys.modules[module]).get("__all__", ()), 1, 0.8)
    return AttributeError(
        f"{paddle_name}.{name} is not in sot_notebook's engine"
        + (f" (did you mean {similar[0]}?)" if similar else "")
        + ". If Paddle has it, use `import paddle`: the same magics work on real PaddlePaddle."
    )


def explain_missing_names(module: str) -> None:
    """Give a module that error. With a visible `__getattr__`, mypy would accept any name."""

    def __getattr__(name: str) -> NoReturn:
        raise missing_name(module, name)

    vars(sys.modules[module])["__getattr__"] = __getattr__
