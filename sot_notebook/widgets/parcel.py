"""A run packed for a browser: compressed, and cut down to its verdicts when it must be small."""

import base64
import hashlib
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeAlias, TypedDict

from sot_notebook.trace.backward import Diagnosis
from sot_notebook.trace.comparison import ComparisonRecord
from sot_notebook.trace.fingerprint import FingerprintRecord, Summary
from sot_notebook.trace.format.encoding import Edits, encode
from sot_notebook.trace.run import Run
from sot_notebook.trace.sharing import WITHOUT_FOLDERS
from sot_notebook.trace.translation import Translation
from sot_notebook.widgets.links import Link

MIME_TYPE = "application/vnd.sot-notebook.run+json"

_Bundle: TypeAlias = dict[str, Any]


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
    shown_at: float | None
    """When the kernel first showed it, in seconds since 1970. Equal runs differ in this."""
    links: dict[str, Link]


def pack(run: Run, edits: Edits = WITHOUT_FOLDERS) -> Parcel:
    encoded = encode(run, {Summary: _without_projections, **edits})
    return Parcel(
        key=hashlib.sha256(encoded).hexdigest()[:16],
        kind=type(run).__name__,
        headline="",
        data=base64.b64encode(zlib.compress(encoded)).decode(),
        limit=None,
        shown_at=None,
        links={},
    )


def _without_projections(summary: Summary) -> Summary:
    """Leave out the projections, which are most of a fingerprint and which no view reads."""
    return replace(summary, projections="", two_sided="")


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
        if run.timeline:
            yield replace(run, passes=(), timeline=replace(run.timeline, layers=()))
    elif isinstance(run, FingerprintRecord):
        yield replace(run, entries=(), totals=(), source=(), numerics=None)
    elif isinstance(run, ComparisonRecord):
        first, second = (replace(each, source=()) for each in run.runs)
        yield replace(run, pairs=(), parts_at=None, runs=(first, second))
    elif run.parts_at is not None:
        yield replace(
            run, hits=run.hits[:1], comparison=(run.comparison[run.parts_at],), parts_at=0
        )
    else:
        agreed = (f"The two runs agree on {len(run.comparison):,} tensors.",) * bool(run.comparison)
        yield replace(run, hits=run.hits[:1], comparison=(), notes=(*agreed, *run.notes))


def mime_bundle(saved: Parcel | list[Parcel], shown: Any) -> tuple[_Bundle, _Bundle]:
    """An output's data and metadata: what is `shown`, as a repr method gives it, and the runs.

    The runs are metadata because nbval compares all data, and bytecode and the last digits of a
    gradient differ between machines.
    """
    data, metadata = shown if isinstance(shown, tuple) else (shown, {})
    kind = "Layout" if isinstance(saved, list) else saved["kind"]
    return {**data, MIME_TYPE: {"kind": kind}}, {**metadata, MIME_TYPE: saved}
