"""What taping and replaying a step need to know of a framework."""

import abc
from contextlib import AbstractContextManager
from typing import Any, ClassVar

from sot_notebook.diagnosis.events import Tensor


class TapeAdapter(abc.ABC):
    """Each of Paddle and PyTorch has one, for one run."""

    constants: ClassVar[tuple[type, ...]]
    """The framework's own kinds of argument that are plain data, such as dtypes."""

    @abc.abstractmethod
    def can_copy(self, tensor: Tensor) -> bool:
        """Whether it is an ordinary dense tensor, whose ops run none of the user's code."""

    @abc.abstractmethod
    def is_parameter(self, tensor: Tensor) -> bool:
        """Whether it is a layer's parameter, frozen or not."""

    @abc.abstractmethod
    def is_float_scalar(self, result: Tensor) -> bool:
        """It is asked of every result on the tape."""

    @abc.abstractmethod
    def has_hook(self, leaf: Tensor) -> bool:
        """Whether the program has put a gradient hook on it."""

    @abc.abstractmethod
    def obstacle(self) -> str:
        """A setting now in force that a replay could not repeat or would disturb."""

    @abc.abstractmethod
    def address(self, tensor: Tensor) -> int:
        """A number that it shares with its views."""

    @abc.abstractmethod
    def version(self, tensor: Tensor) -> int:
        """How often its memory has been written to."""

    @abc.abstractmethod
    def copy(self, tensor: Tensor, shares_memory: bool, is_trainable: bool) -> Tensor:
        """A tensor with the same values and no history."""

    @abc.abstractmethod
    def modes(self) -> Any:
        """Whether gradients are on, and the settings of mixed precision."""

    @abc.abstractmethod
    def in_modes(self, modes: Any) -> AbstractContextManager[object]:
        """Put such `modes` in force. None stands for gradients on, in full precision."""

    @abc.abstractmethod
    def random_state(self) -> Any: ...

    @abc.abstractmethod
    def set_random_state(self, state: Any) -> None: ...

    @abc.abstractmethod
    def observed(self) -> AbstractContextManager[object]:
        """Meanwhile this diagnosis, and nothing else, sees the calls that a watcher makes."""

    @abc.abstractmethod
    def set_paused(self, is_paused: bool) -> None:
        """Observation becomes cheap, or full again."""

    def stand_in(self, copy: Tensor, leaf: Tensor) -> None:  # noqa: B027 (It is optional.)
        """The node of a trainable `leaf` is to be that of its `copy` too."""
