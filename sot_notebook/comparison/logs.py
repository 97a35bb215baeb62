"""Reads Paddle's own logs as fingerprints: an md5 log, or the folder of a tensor checker."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

from sot_notebook.engine.amp.debugging import dumps
from sot_notebook.trace import foreign
from sot_notebook.trace.fingerprint import Entry, EntryKind, FingerprintRecord, Summary
from sot_notebook.trace.location import Location
from sot_notebook.trace.numerics import DTYPE_TAGS, Numerics, is_gradient
from sot_notebook.trace.stacks import locate_line

_LINE = re.compile(r"(?P<name>.*?):(?P<md5>[0-9a-fA-F]{32}|None)")
_NAME = re.compile(
    r"(?P<call>(?P<op>\w*?[a-z_])\d+)_[a-z]\w*?_"
    r"(?P<dtype>bool|u?int\d+|b?float\d+(_e\w+)?|complex\d+)_(?P<shape>(\d+(x\d+)*)?)"
)
_CALL = re.compile(r"^(\w+) :[ \t]*$", re.MULTILINE)
_FRAME = re.compile(r'^ *File "(.+)", line (\d+), in (\S+).*(?:\n {4}(.*))?', re.MULTILINE)
_GRADIENT = "@Grad"
_OPTIMIZERS = re.compile(
    r"(merged_)?(sgd|momentum|ada(m|mw|max|grad|delta)|rmsprop|lamb|[nr]adam)_?"
)
_DTYPES = {tag: dtype for dtype, tag in DTYPE_TAGS.items()}


def read_md5_log(path: Path, max_bytes: int) -> FingerprintRecord:
    """Read a `FLAGS_tensor_md5_checksum_output_path` file, with the stack dump beside it."""
    tensors = _checksums_in(path, max_bytes)
    parts = [_NAME.fullmatch(name.removesuffix(_GRADIENT)) for name, _ in tensors]
    stacks, notes = _stacks_beside(path, {part["call"] for part in parts if part}, max_bytes)
    entries = []
    for (name, md5), part in zip(tensors, parts, strict=True):
        op, dtype, shape, call = part.group("op", "dtype", "shape", "call") if part else [""] * 4
        summary = Summary(dtype, tuple(map(int, filter(None, shape.split("x")))), md5)
        kind = _kind(op, name.endswith(_GRADIENT))
        entries.append(Entry(kind, 0, op.rstrip("_"), summary, stacks.get(call, ()), name=name))
    return _record(path, "md5", entries, notes)


def _checksums_in(path: Path, max_bytes: int) -> list[tuple[str, str]]:
    """The name and the checksum of each tensor in an md5 log."""
    tensors: list[tuple[str, str]] = []
    for number, text in enumerate(_text(path, max_bytes).splitlines(), start=1):
        if not (line := text.strip()):
            continue
        if (match := _LINE.fullmatch(line)) is None:
            raise ValueError(f"{path} line {number:,} is cut short or damaged: {line[:200]!r}")
        if match["md5"] == "None":  # That is a gradient which nothing needed.
            continue
        name = match["name"]
        # A process numbers its calls from 1, so only another process repeats the first result.
        if tensors and tensors[0][0] == name != tensors[-1][0] and _NAME.fullmatch(name):
            raise ValueError(
                f"{path} holds more than one run: line {number:,} starts again with {name}. "
                "A log is appended to, so delete it before a run, or cut the earlier runs out."
            )
        tensors.append((name, match["md5"].lower()))
    return tensors


def read_checker_folder(folder: Path, max_bytes: int) -> FingerprintRecord:
    """Read the `output_dir` of a `TensorCheckerConfig`."""
    hits = tuple(hit for file in dumps.workers(folder) for hit in dumps.read(file, max_bytes))
    entries = [
        Entry(
            _kind(hit.op, is_gradient(hit)),
            0,
            hit.op,
            Summary(
                _DTYPES.get(hit.dtype, hit.dtype), (hit.numel,), "", nonfinite=hit.nans + hit.infs
            ),
            (hit.location,) if hit.location else (),
            hit.layer,
            hit.tensor,
        )
        for hit in hits
    ]
    run = _record(folder, "checker", entries, ())
    return replace(run, numerics=Numerics(run.producer, run.environment, run.title, hits=hits))


def _kind(op: str, is_backward: bool) -> EntryKind:
    return "gradient" if is_backward else "update" if _OPTIMIZERS.fullmatch(op) else "result"


def _record(
    path: Path, log: Literal["md5", "checker"], entries: list[Entry], notes: tuple[str, ...]
) -> FingerprintRecord:
    numbered = tuple(_in_steps(entries))
    count = max((entry.step for entry in numbered if entry.kind == "gradient"), default=0)
    environment, title = f"paddle {log} log", path.absolute().name
    return FingerprintRecord(
        "paddle", environment, title, numbered, step_count=count, log=log, notes=notes
    )


def _in_steps(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Number the steps, which a log does not mark. One starts at a result after gradients."""
    step, has_gradients = 1, False
    for entry in entries:
        if entry.kind == "result" and has_gradients:
            step, has_gradients = step + 1, False
        has_gradients |= entry.kind == "gradient"
        # An optimizer's own small ops, such as making its learning rate, come before its update.
        is_late = entry.kind == "update" and not has_gradients and step > 1
        yield replace(entry, step=step - is_late)


def _stacks_beside(
    log: Path, calls: set[str], max_bytes: int
) -> tuple[dict[str, tuple[Location, ...]], tuple[str, ...]]:
    """The user's lines of each call, from the stack dump in the log's folder that has them all."""
    dumped = {
        file: stacks
        for file in sorted(log.parent.glob("*.[0-9]*"))
        if _is_stack_dump(file) and calls <= (stacks := _calls_in(_text(file, max_bytes))).keys()
    }
    if not dumped:
        return {}, (
            "No stack dump with its ops lies beside this log, so it has no lines. "
            "FLAGS_dump_api_python_stack_path writes one.",
        )
    chosen = min(dumped, key=lambda file: abs(file.stat().st_mtime - log.stat().st_mtime))
    doubt = f"Of {len(dumped)} stack dumps that fit this log, {chosen.name} is the nearest in time."
    lines = {text: _users_lines(text) for text in set(dumped[chosen].values())}
    stacks_by_call = {call: lines[text] for call, text in dumped[chosen].items()}
    return stacks_by_call, (doubt,) if len(dumped) > 1 else ()


def _is_stack_dump(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        return bool(_CALL.match(foreign.text_of(opened.read(foreign.HEAD))))


def _calls_in(dump: str) -> dict[str, str]:
    _, *pieces = _CALL.split(dump)
    return dict(zip(pieces[::2], pieces[1::2], strict=True))


def _users_lines(traceback: str) -> tuple[Location, ...]:
    lines = (
        replace(locate_line(filename, int(lineno), function), line=text.strip())
        for filename, lineno, function, text in _FRAME.findall(traceback)
    )
    # The dump may come from another machine, whose packages are in other folders.
    return tuple(
        it for it in lines if not (it.library or re.search(r"-packages[/\\]", it.filename))
    )


def _text(path: Path, max_bytes: int) -> str:
    if path.stat().st_size > max_bytes:
        raise ValueError(f"{path} is larger than the limit of {max_bytes:,} bytes (max_bytes).")
    return foreign.text_of(path.read_bytes())
