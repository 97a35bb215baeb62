"""The frameworks that can be observed, and how to attach to each. Importing this imports none."""

import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from sot_notebook.support.faults import FaultGuard
from sot_notebook.trace.backward import Diagnosis
from sot_notebook.trace.log import PYTHON, TranslationLog
from sot_notebook.trace.producer import ProducerName

if TYPE_CHECKING:  # It loads NumPy, which must wait for the user's own settings.
    from sot_notebook.diagnosis.diagnoser import Diagnoser


# Hooks read private names as they load, and another version of the framework may lack those.
_VERSION_ERRORS = ImportError, AttributeError


class TranslationModule(Protocol):
    """A module that reports what a framework's compiler does."""

    def observing(self, log: TranslationLog, strict: bool) -> AbstractContextManager[object]:
        """Report to `log`. With `strict`, a break or a fallback raises `StrictError`."""

    def forget(self) -> None:
        """Drop every cached translation."""


class TrainingModule(Protocol):
    """A module that reports a framework's forward and backward passes."""

    def observing(self, diagnoser: "Diagnoser") -> AbstractContextManager[object]:
        """Report what this thread does to `diagnoser`."""

    def post_mortem(self, error: BaseException | None, diagnoser: "Diagnoser") -> Diagnosis | None:
        """Diagnose the last failed backward pass, if there is one. Nothing is run again."""


@dataclass(frozen=True, slots=True)
class Producer:
    """One framework. If attaching to it fails, the user's code still runs, with a note."""

    name: ProducerName
    module: str
    """The module that users import."""
    load_translation: Callable[[], TranslationModule]
    load_training: Callable[[], TrainingModule]
    tested: str = ""
    """The minor versions that the tests have run on, like `2.8 to 2.14`. Empty for the engine."""

    @property
    def version(self) -> str:
        return str(sys.modules[self.module].__version__).partition("+")[0] if self.tested else ""

    @property
    def is_tested(self) -> bool:
        bounds = self.tested.split(" to ")
        return _minor(bounds[0]) <= _minor(self.version) <= _minor(bounds[-1])

    @property
    def environment(self) -> str:
        return f"{self.name} {self.version}, {PYTHON}" if self.tested else PYTHON

    def translating(
        self, log: TranslationLog, strict: bool = False
    ) -> AbstractContextManager[None]:
        return self._attached(lambda: self.load_translation().observing(log, strict), log.note)

    def training(self, diagnoser: "Diagnoser") -> AbstractContextManager[None]:
        return self._attached(lambda: self.load_training().observing(diagnoser), diagnoser.note)

    def forget(self) -> None:
        """Drop every cached translation."""
        with self._guard(lambda why: warnings.warn(f"The cache was not emptied: {why}", None, 1)):
            self.load_translation().forget()

    @contextmanager
    def _attached(
        self, attach: Callable[[], AbstractContextManager[object]], note: Callable[[str], None]
    ) -> Iterator[None]:
        with ExitStack() as attached:
            with self._guard(lambda why: note(f"Nothing was observed: {why} Your code ran as is.")):
                attached.enter_context(attach())
                if not self.is_tested:
                    note(
                        f"{self.name} {self.version} is untested, and its private hooks may "
                        f"differ from those of {self.tested}, so this report may be incomplete."
                    )
            yield

    def _guard(self, tell: Callable[[str], object]) -> FaultGuard:
        target = f"{self.name} {self.version}".strip()
        tested = f" It was tested on {self.tested}." if self.tested else ""
        return FaultGuard(
            lambda fault: tell(f"attaching to {target} failed with {fault}.{tested}"),
            _VERSION_ERRORS if self.tested else (),
        )


def _minor(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def _engine_translation() -> TranslationModule:
    from sot_notebook.engine import translator

    return translator


def _engine_training() -> TrainingModule:
    import sot_notebook.producers.engine.hooks as hooks

    return hooks


def _paddle_translation() -> TranslationModule:
    import sot_notebook.producers.paddle.sot.hooks as hooks

    return hooks


def _paddle_training() -> TrainingModule:
    import sot_notebook.producers.paddle.backward.hooks as hooks

    return hooks


def _torch_translation() -> TranslationModule:
    import sot_notebook.producers.torch.dynamo.hooks as hooks

    return hooks


def _torch_training() -> TrainingModule:
    import sot_notebook.producers.torch.backward.hooks as hooks

    return hooks


PRODUCERS: dict[ProducerName, Producer] = {
    "engine": Producer("engine", "sot_notebook.engine", _engine_translation, _engine_training),
    "paddle": Producer("paddle", "paddle", _paddle_translation, _paddle_training, "3.0 to 3.3"),
    "torch": Producer("torch", "torch", _torch_translation, _torch_training, "2.8 to 2.14"),
}
