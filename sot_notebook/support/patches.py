"""Patches on a framework that last for one `with` block and cannot fail the user's run."""

import functools
import inspect
import pkgutil
import threading
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, NamedTuple, ParamSpec, TypeAlias, TypeVar

from sot_notebook.support.faults import FaultGuard, Interruption

P = ParamSpec("P")
T = TypeVar("T")
Function: TypeAlias = Callable[..., Any]


class Outcome(NamedTuple):
    """How a watched call ended."""

    result: Any = None
    error: BaseException | None = None


Watching: TypeAlias = Generator[None, Outcome, None]
"""A watcher: it runs up to its `yield` before the call, and is sent the outcome after it."""
Watcher: TypeAlias = Callable[..., Watching]
Idle: TypeAlias = Callable[[], object] | None
"""Tells that a watcher has nothing to do just now. It is not guarded, and a compiler may see it."""


@dataclass(slots=True)
class Patch:
    """One replaced attribute of a module or class."""

    owner: object
    name: str
    original: object
    """`None` when the owner only inherited the attribute."""
    replacement: object
    ended: bool = False

    @property
    def is_on_top(self) -> bool:
        return vars(self.owner).get(self.name) is self.replacement

    @property
    def _place(self) -> tuple[int, str]:
        """Two objects that share their attributes are one owner."""
        return id(self.owner if isinstance(self.owner, type) else vars(self.owner)), self.name

    def put_on(self) -> None:
        if vars(self.owner).get(self.name) is self.original:
            setattr(self.owner, self.name, self.replacement)

    def take_off(self) -> None:
        if not self.is_on_top:
            return
        if self.original is None:
            delattr(self.owner, self.name)
        else:
            setattr(self.owner, self.name, self.original)

    def begin(self) -> None:
        _installed.setdefault(self._place, []).append(self)
        self.put_on()

    def end(self) -> None:
        """Uncover the newest patch that is still in use, whatever order blocks are left in."""
        with _installing:
            self.ended = True
            pile = _installed.get(self._place, [])
            while pile and pile[-1].ended:
                pile[-1].take_off()
                pile.pop()
            if not pile:
                _installed.pop(self._place, None)


class Globals:
    """A function's globals as attributes, which can be patched."""

    def __init__(self, scope: dict[str, Any]) -> None:
        self.__dict__ = scope


_installed: dict[tuple[int, str], list[Patch]] = {}
"""The patches on each attribute, oldest first."""
_installing = threading.RLock()


class Patches:
    """A set of patches, undone on exit.

    A target is named like `"package.module:Class.method"`. Each patch serves a *capability*, a
    plural noun phrase such as `"Guards"`. When the target is missing, or our own code fails, the
    capability is given up and `note` is told so in one sentence.
    """

    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._undo: list[Callable[[], object]] = []
        self._guards: dict[str, FaultGuard] = {}
        self._ended = False

    def __enter__(self) -> "Patches":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._ended = True
        interrupt = None
        while self._undo:
            try:
                with FaultGuard(lambda fault: self._note(f"A setting was not restored: {fault}.")):
                    self._undo[-1]()
                self._undo.pop()
            except KeyboardInterrupt as error:
                interrupt = error
        if interrupt:
            raise interrupt

    def defer(self, undo: Callable[[], object]) -> None:
        """Call `undo` on exit, and again if it is interrupted. Defer it before the change."""
        self._undo.append(undo)

    def find(self, target: str, capability: str) -> Any:
        """The object named by `target`, or `None` if this version of the framework lacks it."""
        try:
            return pkgutil.resolve_name(target)
        except (ImportError, AttributeError):
            name = target.replace(":", ".")
            self._note(f"{capability} were not observed: this version has no {name}.")
            return None

    def replace(self, target: str, capability: str, make: Callable[[Any], object]) -> bool:
        """Put `make(original)` in the place of an attribute. False if there is none."""
        if self.find(target, capability) is None:
            return False
        module, _, path = target.partition(":")
        holder, _, name = path.rpartition(".")
        self.replace_in(pkgutil.resolve_name(f"{module}:{holder}"), name, make)
        return True

    def replace_in(self, owner: object, name: str, make: Callable[[Any], object]) -> Patch:
        """The same for an attribute that is known to be there."""
        with _installing:
            own = vars(owner).get(name)
            patch = Patch(owner, name, own, make(own or inspect.getattr_static(owner, name)))
            self.defer(patch.end)
            patch.begin()
        return patch

    def watch(self, target: str, capability: str, watcher: Watcher, unless: Idle = None) -> bool:
        """Run `watcher` around each call of `target`, with the same arguments.

        The call itself happens exactly once, whatever the watcher does. A watcher that has no use
        for the outcome need not reach its `yield`. While `unless()` is true, it is not started.
        """
        wrap = functools.partial(
            self.watched, capability=capability, watcher=watcher, unless=unless
        )
        return self.replace(target, capability, wrap)

    def watched(
        self, original: Function, capability: str, watcher: Watcher, unless: Idle = None
    ) -> Function:
        """What `watch` puts in the place of `original`."""

        @functools.wraps(original)
        def watched(*args: Any, **kwargs: Any) -> Any:
            if unless is not None and unless():
                return original(*args, **kwargs)
            watching = self.attempt(capability, _start, watcher, args, kwargs)
            if watching is None:
                return original(*args, **kwargs)
            try:
                result = original(*args, **kwargs)
            except BaseException as error:
                failure = None if isinstance(error, Interruption) else error
                self.attempt(capability, _resume, watching, None, failure)
                raise
            self.attempt(capability, _resume, watching, result, None)
            return result

        return watched

    def attempt(
        self, capability: str, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
    ) -> T | None:
        """Call our own code. If it fails, return `None` and do not try that capability again."""
        guard = self._guards.get(capability)
        if guard is None:
            guard = self._guards[capability] = FaultGuard(functools.partial(self._lose, capability))
        return None if self._ended or guard.has_failed else guard.call(function, *args, **kwargs)

    def _lose(self, capability: str, fault: str) -> None:
        self._note(
            f"{capability} are incomplete: the recorder failed with {fault}. "
            "The run itself was not affected."
        )


def _start(watcher: Watcher, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Watching | None:
    watching = watcher(*args, **kwargs)
    for _ in watching:
        return watching
    return None


def _resume(watching: Watching, result: object, error: BaseException | None) -> None:
    # The outcome is built in here, where a compiler that is switched on cannot see it.
    try:
        watching.send(Outcome(result, error))
    except StopIteration:
        return
    raise RuntimeError("a watcher yielded twice")
