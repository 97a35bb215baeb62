"""Finds a hook that was added to a layer after compiling. Neither framework has a guard for it."""

import weakref
from dataclasses import dataclass
from types import CodeType
from typing import Any

from sot_notebook.producers.compiler.stops import Cause
from sot_notebook.producers.compiler.wrapping import code_of
from sot_notebook.support.frames import is_library, is_own
from sot_notebook.trace.location import Location
from sot_notebook.trace.stacks import locate_line

_TABLES = (
    *("_forward_pre_hooks", "_forward_hooks", "_forward_post_hooks"),
    *("_backward_pre_hooks", "_backward_hooks"),
)


@dataclass(frozen=True, slots=True)
class CompiledLayer:
    """A layer whose call became part of a graph, with the hooks that it had then."""

    layer: "weakref.ref[object]"
    name: str
    hook_ids: frozenset[int]
    called_at: Location
    source: str = ""
    """The compiler's expression for it, where the graph also serves other instances."""

    @classmethod
    def of(cls, layer: object, name: str, called_at: Location, source: str = "") -> "CompiledLayer":
        return cls(weakref.ref(layer), name, frozenset(hooks_of(layer)), called_at, source)

    def late_hooks(self) -> list[Location]:
        """Where each hook is written that the graph leaves out, or else the layer's call."""
        layer = self.layer()
        hooks = {} if layer is None else hooks_of(layer)
        late = [code_of(hook) for key, hook in hooks.items() if key not in self.hook_ids]
        return [self._place(code) for code in late if not (code and is_own(code.co_filename))]

    def cause(self, reset: str) -> Cause:
        """Describe a hook that came too late. `reset` says how to empty the framework's cache."""
        return Cause(
            "late-hook",
            f"This hook never runs: it was added to {self.name} after that layer was compiled.",
            f"Add hooks before the first call, or {reset} after adding them.",
        )

    def _place(self, hook: CodeType | None) -> Location:
        if hook is None or is_library(hook.co_filename):
            return self.called_at
        return locate_line(hook.co_filename, hook.co_firstlineno, hook.co_name)


def hooks_of(layer: object) -> dict[int, Any]:
    fields = vars(layer)
    return {key: hook for table in _TABLES for key, hook in fields.get(table, {}).items()}
