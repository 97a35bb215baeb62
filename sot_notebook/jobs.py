"""The files that the ranks of a distributed job wrote, and which rank went bad first."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path

from sot_notebook.results import ScriptRun
from sot_notebook.support.words import counted
from sot_notebook.trace import files
from sot_notebook.trace.backward import Finding
from sot_notebook.trace.drift import drift
from sot_notebook.trace.fingerprint import FingerprintRecord
from sot_notebook.trace.script import Script
from sot_notebook.widgets.html import to_html
from sot_notebook.widgets.text.backward import ruled_out
from sot_notebook.widgets.text.layout import footer, printable

# Within one pass, what is likelier to be the cause of the others comes first.
_NONFINITE, _ERROR, _RECEIVED = range(3)
_SHOWN = 8
RANK_FILES = "*rank[0-9]*.json"


class Job:
    """A distributed run: `ranks` maps each rank to its `ScriptRun`.

    `first_bad` holds the rank that went bad first. It holds several when they did so in the same
    backward pass, and none when all was well.
    """

    def __init__(self, scripts: Mapping[int, Script]) -> None:
        recorded = {
            rank: it.diagnosis.replicas for rank, it in scripts.items() if it.diagnosis.replicas
        }
        self._drift = drift(recorded) if recorded else None
        self._scripts = {rank: _warned(scripts[rank], self._drift) for rank in sorted(scripts)}
        self.ranks = {rank: ScriptRun(script) for rank, script in self._scripts.items()}
        onsets = {rank: at for rank, script in self._scripts.items() if (at := _onset(script))}
        self.first_bad = tuple(rank for rank, at in onsets.items() if at == min(onsets.values()))

    def to_html(self, path: str | os.PathLike[str], *, values: bool = True) -> None:
        """Write one page: the rank that went bad first, then the others."""
        first, *rest = [
            part._run
            for rank in sorted(self.ranks, key=lambda rank: rank not in self.first_bad)
            for part in self.ranks[rank]._parts()
        ]
        notes = (f"{self._verdict()}.", *self._doubts(), *first.notes)
        to_html([replace(first, notes=notes), *rest], path, values)

    def __repr__(self) -> str:
        return f"{self._summary()}\n\n{self._foremost()!r}"

    def _ipython_display_(self) -> None:
        print(self._summary())
        self._foremost()._ipython_display_()

    def _foremost(self) -> ScriptRun:
        return self.ranks[min(self.first_bad or self.ranks)]

    def _summary(self) -> str:
        outcomes: dict[str, list[int]] = {}
        for rank, script in self._scripts.items():
            outcomes.setdefault(_outcome(script), []).append(rank)
        lines = [f"  {_named(ranks)}: {outcome}" for outcome, ranks in outcomes.items()]
        return "\n".join(map(printable, [self._verdict(), *lines, *footer(self._doubts())]))

    def _verdict(self) -> str:
        total = counted(len(self.ranks), "recorded rank")
        if not self.first_bad:
            if self._drift:
                return f"The parameters of {total} drift apart"
            if any(script.diagnosis.has_gaps for script in self._scripts.values()):
                return f"No NaN, Inf or error was seen in {total}, but part was not observed"
            return f"No NaN, Inf or error in {total}"
        together = ", in the same backward pass" if len(self.first_bad) > 1 else ""
        return f"Of {total}, {_named(list(self.first_bad))} went bad first{together}"

    def _doubts(self) -> Iterator[str]:
        scripts = self._scripts
        newest = max(scripts.values(), key=lambda script: script.started)
        size = newest.ranks or 0
        if missing := list(islice((rank for rank in range(size) if rank not in scripts), _SHOWN)):
            count = size - sum(0 <= rank < size for rank in scripts)
            yield (
                f"There is no file from {_named(missing, count)}. A process that is killed "
                "outright, as when memory runs out, writes none, and may be the real cause."
            )
        if early := [rank for rank, script in scripts.items() if script.ended < newest.started]:
            yield (
                f"The file of {_named(early)} was written before rank {newest.rank} started, "
                "and may be left from an earlier job."
            )


def load_job(folder: Path, **limits: int) -> Job:
    """Read the files that `python -m sot_notebook run` wrote to `folder` under a launcher."""
    scripts: dict[int, Script] = {}
    for path in sorted(folder.glob(RANK_FILES)):
        if path.name.startswith("."):
            continue  # Such as the `._rank0.json` that macOS leaves on other file systems.
        script = files.load(path, **limits)
        if isinstance(script, FingerprintRecord):
            raise ValueError(
                f"Cannot load {folder}: it holds a fingerprint for each rank. Give one, such as "
                f"{path}."
            )
        if not isinstance(script, Script) or script.rank is None:
            raise ValueError(f"Cannot load {folder}: {path.name} was not written by a rank.")
        if script.rank in scripts:
            raise ValueError(
                f"Cannot load {folder}: it holds more than one job, for {path.name} is a second "
                f"file from rank {script.rank}."
            )
        scripts[script.rank] = script
    if not scripts:
        raise ValueError(
            f"Cannot load {folder}: it holds no file like rank0.json, as a job does, or like "
            "worker_cpu, as a tensor checker's folder does. Give any other result or log as a file."
        )
    return Job(scripts)


def _warned(script: Script, warning: Finding | None) -> Script:
    """No rank can know by itself that it has drifted from the others."""
    if warning is None:
        return script
    warnings = (warning, *script.diagnosis.warnings)
    return replace(script, diagnosis=replace(script.diagnosis, warnings=warnings))


def _onset(script: Script) -> tuple[int, int, float] | None:
    """When a rank went bad, as a key that sorts causes before their effects on other ranks.

    Ranks move in step, so backward passes are a common clock. Wall time only orders errors
    within a pass: a rank that dies takes down those that wait for it.
    """
    diagnosis = script.diagnosis
    next_pass = diagnosis.pass_count + 1
    onsets = []
    for finding in diagnosis.findings:
        number = finding.pass_number or next_pass
        if finding.kind == "nonfinite":
            onsets.append(
                (number, _RECEIVED if finding.phase == "accumulation" else _NONFINITE, 0.0)
            )
        elif finding.kind == "raises":
            onsets.append((number, _ERROR, script.ended))
    if diagnosis.error and not script.terminated:
        onsets.append((next_pass, _ERROR, script.ended))
    return min(onsets, default=None)


def _outcome(script: Script) -> str:
    diagnosis = script.diagnosis
    parts = []
    if diagnosis.findings:
        finding = diagnosis.findings[0]
        what = {"raises": "an error", "nonfinite": "NaN or Inf", "nograd": "a missing gradient"}
        where = f" at {finding.origin}" if finding.origin else ""
        when = f" in backward pass {finding.pass_number:,}" if finding.pass_number else ""
        parts.append(what[finding.kind] + where + when)
    elif diagnosis.warnings:
        warning = diagnosis.warnings[0]
        parts.append(f"a {warning.kind} warning" + f" at {warning.origin}" * bool(warning.origin))
    if script.terminated:
        parts.append("stopped from outside")
    elif diagnosis.error:
        parts.append(f"ended with {diagnosis.error}")
    return "; ".join(parts) or ruled_out(diagnosis)


def _named(ranks: list[int], count: int = 0) -> str:
    """`count` is how many there are, if `ranks` holds only the first."""
    more = (count or len(ranks)) - _SHOWN
    shown = ", ".join(map(str, ranks[:_SHOWN])) + (f" and {more:,} more" if more > 0 else "")
    return f"rank{'s' * (len(ranks) > 1)} {shown}"
