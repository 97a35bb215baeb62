"""Execute notebooks in place, and store outputs that name no folder of the machine.

    python scripts/refresh_notebooks.py [NOTEBOOK ...]     (default: all under notebooks/)

A cell that should fail needs the tag `raises-exception`. If any other fails, its notebook is left
as it was.
"""

import argparse
import os
import sys
import sysconfig
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).resolve().parent.parent
WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
MAX_BYTES = 300_000
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(
            notebook, kernel_name="python3", record_timing=False, store_widget_state=False
        )
        client.coalesce_streams = True
        client.execute(cwd=folder)
    notebook.metadata = nbformat.from_dict(METADATA)
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            output.get("data", {}).pop(WIDGET_VIEW, None)
    text = without_folders(nbformat.writes(notebook)) + "\n"
    for folder in (tempfile.gettempdir(), str(Path.home())):
        if folder + os.sep in text:
            raise ValueError(f"{path}: an output names a path under {folder}")
    if len(text) > MAX_BYTES:
        raise ValueError(f"{path}: {len(text):,} bytes is over the limit of {MAX_BYTES:,}")
    path.write_text(text, encoding="utf-8")
    print(f"{path.name}: {len(text):,} bytes")


def without_folders(text: str) -> str:
    """Make the file names in tracebacks relative to where they are imported from."""
    for folder in (sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"), str(ROOT)):
        for spelling in (folder, folder.replace(str(Path.home()), "~", 1)):
            text = text.replace(spelling + os.sep, "")
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("notebooks", nargs="*", type=Path)
    for path in parser.parse_args().notebooks or sorted(ROOT.glob("notebooks/*.ipynb")):
        try:
            refresh(path)
        except ValueError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
