"""Attaching to a version of a framework that may not be the tested one."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal

from sot_notebook.trace.errors import describe_error
from sot_notebook.trace.log import PYTHON


@dataclass(frozen=True, slots=True)
class Support:
    """Loads a framework's hooks late, since even loading them reads its private names."""

    framework: Literal["paddle", "torch"]
    tested: str
    """The major and minor version."""

    @property
    def version(self) -> str:
        return str(sys.modules[self.framework].__version__).partition("+")[0]

    def environment(self) -> str:
        return f"{self.framework} {self.version}, {PYTHON}"

    @contextmanager
    def observing(self, hooks: str, note: Callable[[str], None], *args: object) -> Iterator[None]:
        """Enter `observing(*args)` of the module `hooks`. If that fails, the block still runs."""
        with ExitStack() as attached:
            try:
                attached.enter_context(self._load(hooks).observing(*args))
            except Exception as error:
                note(f"Nothing was observed: {self._failure(error)} Your code ran unchanged.")
            else:
                if self.version.split(".")[:2] != self.tested.split("."):
                    note(
                        f"{self.framework} {self.version} is untested, and its private hooks may "
                        f"differ from those of {self.tested}, so this report may be incomplete."
                    )
            yield

    def forget(self, hooks: str) -> None:
        """Call `forget()` of the module `hooks`."""
        try:
            self._load(hooks).forget()
        except Exception as error:
            warnings.warn(f"The cache was not emptied: {self._failure(error)}", stacklevel=1)

    def _load(self, hooks: str) -> Any:
        return import_module(f"{__package__}.{self.framework}.{hooks}")

    def _failure(self, error: Exception) -> str:
        return (
            f"attaching to {self.framework} {self.version} failed with {describe_error(error)}. "
            f"The tested version is {self.tested}."
        )


PADDLE = Support("paddle", "3.3")
TORCH = Support("torch", "2.13")
