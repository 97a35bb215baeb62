"""Does what a page's blocks say, in order, as one IPython session.

python reader.py BLOCKS.json OUTCOMES.json
"""

import io
import json
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config


def follow(block, shell):
    """What the block printed, and the name of its error if it had one."""
    if name := block["marks"].get("file"):
        Path(name).write_text(block["text"], encoding="utf-8")
        return "", None
    if block["language"] == "sh":
        done = subprocess.run(
            ["bash", "-ec", block["text"]],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        return done.stdout, f"status {done.returncode}" if done.returncode else None
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(output):
        result = shell.run_cell(block["text"], store_history=True)
    error = result.error_before_exec or result.error_in_exec
    return output.getvalue(), None if result.success else type(error).__name__


if __name__ == "__main__":
    blocks, outcomes = map(Path, sys.argv[1:])
    config = Config(HistoryManager={"enabled": False}, InteractiveShell={"colors": "nocolor"})
    shell = InteractiveShell.instance(config=config)
    followed = {block["line"]: follow(block, shell) for block in json.loads(blocks.read_bytes())}
    outcomes.write_text(json.dumps(followed))
