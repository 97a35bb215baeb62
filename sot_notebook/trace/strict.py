"""The error that every translator raises under `strict`."""

from sot_notebook.trace.translation import Stop


class StrictError(RuntimeError):
    """A break or a fallback, where none was allowed."""

    def __init__(self, stop: Stop) -> None:
        where = f"{stop.location}: {stop.location.line}"
        super().__init__(f"{where}\n{stop.reason} {stop.hint}".rstrip())
        self.stop = stop

    def __reduce__(self) -> tuple[type["StrictError"], tuple[Stop]]:
        return StrictError, (self.stop,)
