"""Recognises the files that people give a loader by mistake."""

import io
import json
import re
from pathlib import Path

HEAD = 4096
"""How many of a file's first bytes tell what it is."""

_KINDS = {
    rb"version https://git-lfs": "a Git LFS pointer; `git lfs pull` fetches the real file",
    rb"PK\x03\x04.*?/data\.pkl": "a PyTorch checkpoint",
    rb"PK\x03\x04": "a zip archive, such as an .npz or .xlsx file",
    rb"\x1f\x8b|BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed; unpack it first",
    rb"\x93NUMPY": "a NumPy .npy file",
    rb"\x80[\x02-\x05]": "a pickle, such as a checkpoint",
    rb"(?i)\s*<(!doctype html|html)": "an HTML page",
    rb'\s*\{\s*"cells"': "a notebook",
    rb'\s*\{\s*"format":\s*"sot_notebook"': "a trace, which sot_notebook.load opens",
    rb".{2}\0{6}\{\"": "a safetensors file",
    rb"\[(PRECISION|SOURCE)\] ": "one file of a tensor checker's folder; give the folder",
    rb"\w+ :\s+File ": "a stack dump; give the md5 log beside it",
}


def text_of(content: bytes) -> str:
    """Decode a log's bytes, which are UTF-16 if PowerShell redirected them."""
    return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content), "replace").read()


def is_md5_log(path: Path) -> bool:
    """Whether the file starts like one that `FLAGS_tensor_md5_checksum_output_path` names."""
    with path.open("rb") as file:
        head = file.read(HEAD)
    return bool(re.match(r"\s*[^\s{].*:([0-9a-fA-F]{32}|None)[ \t]*(\r|\n|$)", text_of(head)))


def describe(content: bytes) -> str:
    """What a file that starts with `content` is, worded to follow "it is"."""
    head = content[:HEAD].removeprefix(b"\xef\xbb\xbf")
    for signature, kind in _KINDS.items():
        if re.match(signature, head, re.DOTALL):
            return kind
    return f"a file that starts with {head[:20].decode(errors='replace')!r}"
