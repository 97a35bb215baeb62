"""The error that every translator raises under `strict`."""

from sot_notebook.trace.translation import Stop


class StrictError(RuntimeError):
    """A break or a fallback, where none was allowed."""

    def __init__(self, stop: Stop) -> None:
        super().__init__(stop)
        self.stop = stop

    def __str__(self) -> str:
        stop = self.stop
        return f"{stop.location}: {stop.location.line}\n{stop.reason} {stop.hint}".rstrip()
