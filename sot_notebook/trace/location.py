"""A place in source code, as shown to the user."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Location:
    """One line of a cell or file, with the sub-expression where Python records it."""

    filename: str
    lineno: int
    line: str
    """The source text without its indentation; empty when there is no source."""
    function: str = ""
    cell: int | None = None
    """The execution count, when the code came from a notebook cell."""
    columns: tuple[int, int] | None = None
    """Start and end of the sub-expression, in characters of `line`."""
    library: bool = False
    package: str = ""
    """For a line of a library, the name that it is imported under."""

    @property
    def label(self) -> str:
        """The cell or file, as the user knows it."""
        if self.cell is not None:
            return f"In [{self.cell}]"
        # Either separator, because a trace may come from another system.
        return self.filename.replace("\\", "/").rpartition("/")[2]

    def __str__(self) -> str:
        return f"{self.label} line {self.lineno}"
