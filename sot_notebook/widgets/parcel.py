"""A run packed for a browser: compressed, and cut down to its verdicts when it must be small."""

import base64
import hashlib
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import TypedDict

from sot_notebook.trace.backward import Diagnosis
from sot_notebook.trace.format.encoding import Edits, encode
from sot_notebook.trace.run import Run
from sot_notebook.trace.sharing import WITHOUT_FOLDERS
from sot_notebook.trace.translation import Translation

MIME_TYPE = "application/vnd.sot-notebook.run+json"


class Parcel(TypedDict):
    key: str
    """Names the whole run by its content."""
    kind: str
    headline: str
    """The line that lists it in the sidebar; empty for a run that is not listed."""
    data: str
    """The JSON form, deflated, in base64."""
    limit: int | None
    """The limit in bytes that `data` was cut down to meet; `None` when it is the whole run."""


def pack(run: Run, edits: Edits = WITHOUT_FOLDERS) -> Parcel:
    encoded = encode(run, edits)
    return Parcel(
        key=hashlib.sha256(encoded).hexdigest()[:16],
        kind=type(run).__name__,
        headline="",
        data=base64.b64encode(zlib.compress(encoded)).decode(),
        limit=None,
    )


def fit(run: Run, whole: Parcel, limit: int) -> Parcel:
    """`whole` if it fits, or else as much of the run as does. The verdicts always stay."""
    if len(whole["data"]) <= limit:
        return whole
    for smaller in _smaller(run):
        data = pack(smaller)["data"]
        if len(data) <= limit:
            break
    return {**whole, "data": data, "limit": limit}


def _smaller(run: Run) -> Iterator[Run]:
    """Ever smaller copies of the run."""
    if isinstance(run, Translation):
        run = replace(run, steps=(), codes=())
        yield run
        yield replace(run, graphs=(), other_entries=(), lookups=())
    elif isinstance(run, Diagnosis):
        yield replace(run, passes=tuple(replace(each, nodes=()) for each in run.passes))
        yield replace(run, passes=())
    else:
        start = run.parts_at
        parting = () if start is None else run.comparison[start : start + 1]
        yield replace(run, hits=run.hits[:1], comparison=parting, parts_at=0 if parting else None)


def mime_bundle(parcel: Parcel, text: str) -> tuple[dict[str, object], dict[str, object]]:
    """An output's data and metadata.

    The parcel is metadata because nbval compares all data, and bytecode and the last digits of a
    gradient differ between machines.
    """
    return {"text/plain": text, MIME_TYPE: {"kind": parcel["kind"]}}, {MIME_TYPE: parcel}
