"""Makes `import paddle` give the engine."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

from sot_notebook import engine


def use_engine_as_paddle() -> None:
    """From now on, `paddle` and its submodules are the engine's, everywhere in this process.

    Raises:
        RuntimeError: If PaddlePaddle has been imported, as the two kinds of tensor would then mix.
    """
    if sys.modules.get("paddle") is engine:
        return
    if any(name.partition(".")[0] == "paddle" for name in list(sys.modules)):
        raise RuntimeError(
            "PaddlePaddle is already imported, so `paddle` cannot mean the engine. Restart the "
            "kernel, and call use_engine_as_paddle() before anything imports paddle."
        )
    sys.meta_path.insert(0, _Alias())
    sys.modules["paddle"] = engine


class _Alias:
    """Finds and loads `paddle.x` as the very module `sot_notebook.engine.x`, not a second copy."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if not name.startswith("paddle."):
            return None
        module = import_module(engine.__name__ + name.removeprefix("paddle"))
        return ModuleSpec(name, self, loader_state=module)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes an empty one. Given the real one, it would overwrite its `__spec__`."""

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        sys.modules[module.__name__] = module.__spec__.loader_state
