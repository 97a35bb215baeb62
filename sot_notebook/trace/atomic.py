"""The one way in which a whole file is written."""

import errno
import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Replace the file in one step, so that a failed write leaves the earlier one whole."""
    target = Path(path).expanduser()
    try:
        # `Path` drops the final separator, and the file would take the folder's name.
        if os.fspath(path).endswith(("/", os.sep)):
            raise IsADirectoryError(errno.EISDIR, "This names a folder; add the file's name")
        if target.exists() and not target.is_file():
            # A device or a pipe must be written to, not replaced. A folder raises here.
            target.write_bytes(content)
        else:
            _replace(target.resolve(), content)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None


def _replace(target: Path, content: bytes) -> None:
    # A rename asks only the folder for permission, and would undo the user's protection.
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        with suppress(OSError):
            draft.unlink()
