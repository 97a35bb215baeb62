"""Counts a fingerprinted run's ops by precision, and measures its tensors that are not finite."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sot_notebook.diagnosis.events import Array
from sot_notebook.trace.fingerprint import Entry, FingerprintRecord
from sot_notebook.trace.numerics import DTYPE_TAGS, Checked, Numerics, OperatorCount

MAX_HITS = 100


class NumericsCollector:
    """Collects what Paddle's operator statistics and tensor checker show, on any framework."""

    def __init__(self) -> None:
        self._calls: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._hits: dict[int, Checked] = {}

    @property
    def wants_hits(self) -> bool:
        return len(self._hits) < MAX_HITS

    def count(self, op: str, dtype: str) -> None:
        self._calls[op][dtype] += 1

    def hit(self, index: int, op: str, dtype: str, values: Array) -> None:
        """Record that the entry at `index` has a NaN or an infinity."""
        counts = int(np.isnan(values).sum()), int(np.isinf(values).sum())
        zeros = values.size - int(np.count_nonzero(values))
        with np.errstate(all="ignore"):
            figures = float(values.max()), float(values.min()), float(values.mean(dtype=float))
        tag = DTYPE_TAGS.get(dtype, dtype)
        self._hits[index] = Checked(op, "", tag, values.size, *counts, zeros, *figures)

    def finish(self, run: FingerprintRecord, entries: Sequence[Entry]) -> Numerics:
        operators = []
        for op, calls in sorted(self._calls.items()):
            named = calls["float16"], calls["bfloat16"], calls["float32"]
            operators.append(OperatorCount(op, *named, calls.total() - sum(named)))
        hits = tuple(
            replace(hit, location=entries[index].origin, layer=entries[index].layer)
            for index, hit in self._hits.items()
        )
        notes = () if self.wants_hits else (f"Only the first {MAX_HITS} hits were kept.",)
        return Numerics(
            run.producer, run.environment, run.title, tuple(operators), hits, notes=notes
        )
