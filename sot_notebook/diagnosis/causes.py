"""Keeps one warning for each cause."""

from collections.abc import Iterable, Iterator

from sot_notebook.diagnosis.check import Verdict


def without_symptoms(findings: Iterable[Verdict], warnings: Iterable[Verdict]) -> Iterator[Verdict]:
    """Leave out a warning whose parameters a finding or an earlier warning accounts for."""
    explained = {node for finding in findings for node in finding.without_gradient}
    for warning in warnings:
        if not (warning.about and warning.about <= explained):
            explained |= warning.explains
            yield warning
