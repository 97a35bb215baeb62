"""Run the tour's cells in a plain shell and print each with its report."""

import json
import sys
import textwrap
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

TOUR = Path(__file__).parent.parent / "notebooks" / "tour.ipynb"


def main() -> int:
    config = Config(HistoryManager={"enabled": False}, InteractiveShell={"xmode": "Minimal"})
    if not sys.stdout.isatty():
        config.InteractiveShell.colors = "nocolor"
    shell = InteractiveShell.instance(config=config)
    cells = json.loads(TOUR.read_text(encoding="utf-8"))["cells"]
    for number, cell in enumerate((cell for cell in cells if cell["cell_type"] == "code"), 1):
        source, prompt = "".join(cell["source"]), f"In [{number}]: "
        print(f"\n{prompt}{textwrap.indent(source, ' ' * len(prompt)).lstrip()}\n")
        should_raise = "raises-exception" in cell["metadata"].get("tags", ())
        if shell.run_cell(source, store_history=True).success == should_raise:
            print(f"Cell {number} of {TOUR.name} did not end as it should.", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
