"""Goes through two fingerprints step by step, and finds the first place where they part."""

from collections.abc import Iterable, Sequence

from sot_notebook.comparison import backward_blame, forward_blame, later_steps, wording
from sot_notebook.comparison.distances import relative_distance
from sot_notebook.comparison.outcome import Outcome
from sot_notebook.comparison.pairing import CLOSE, pair
from sot_notebook.comparison.runs import SOURCES, Run
from sot_notebook.comparison.sweeps import MOST_AMBIENT, Backward, Forward, JudgedPair
from sot_notebook.comparison.updates import Updates
from sot_notebook.support.words import counted
from sot_notebook.trace.comparison import ComparisonRecord, Difference, PairedTensor
from sot_notebook.trace.fingerprint import FingerprintRecord, Phase

_KINDS = {"": "a fingerprint", "md5": "an md5 log", "checker": "a tensor checker's folder"}
_LEAST_VERIFIED = 0.5, 0.2
"""The least share of its tensors that the better and the worse paired run must have verified."""
_MOST_BUILT_UP = 0.5


def compare_records(
    runs: tuple[FingerprintRecord, FingerprintRecord], names: tuple[str, str], exact: bool
) -> ComparisonRecord:
    """Compare two fingerprints, or two logs of one kind. `names` are what the user calls them."""
    first, second = runs
    if first.log != second.log:
        kinds = [f"{name} is {_KINDS[run.log]}" for name, run in zip(names, runs, strict=True)]
        raise ValueError(f"Cannot compare two kinds of record: {' and '.join(kinds)}.")
    if exact and first.log == "checker":
        raise ValueError(
            "Cannot compare a tensor checker's folders bit for bit: they hold only extremes, "
            "means and counts. Compare md5 logs or fingerprints, or leave out exact."
        )
    if not first.log and all(map(_has_values, runs)):
        return _Comparer(Run(first), Run(second), exact).outcome().record(runs, names)
    # It loads the engine, whose `compare_accuracy` has the rules for a checker's figures.
    from sot_notebook.comparison import by_logs

    compare = by_logs.by_checker if first.log == "checker" else by_logs.by_checksums
    return compare(first, second).record(runs, names)


def _has_values(run: FingerprintRecord) -> bool:
    """Whether a fingerprint has norms and projections, which `values=False` leaves out."""
    summaries = [it.summary for it in run.entries[:1]] + [it.loss for it in run.totals[:1]]
    return all(summary is None or summary.norm is not None for summary in summaries)


class _Comparer:
    """Compares two fingerprints step by step: forward results, gradients, then updates."""

    def __init__(self, first: Run, second: Run, exact: bool) -> None:
        self._first, self._second, self._exact = first, second, exact
        self._forward = Forward(first, second, exact)
        self._updates = Updates(self._forward)
        self._found = Outcome()
        self._full = sorted(first.full_steps & second.full_steps)
        self._later = 0

    def outcome(self) -> Outcome:
        if self._accumulate_differently():
            self._by_updates()
        else:
            self._by_steps()
        if self._found.first is None:
            self._conclude()
        return self._found

    def _by_steps(self) -> None:
        totals = [{it.step: it for it in run.record.totals} for run in (self._first, self._second)]
        later, full = later_steps.LaterSteps(self._exact), set(self._full)
        for step in sorted(full | (totals[0].keys() & totals[1].keys())):
            if step in full:
                self._step(step)
            if not all(step in each for each in totals):
                continue
            has_drifted = later.drift > later_steps.DRIFTED
            pairs = list(later.judge(totals[0][step], totals[1][step]))
            if self._found.first is None:
                drift = min(later.drift, MOST_AMBIENT)
                self._forward.weight_drift = max(self._forward.weight_drift, drift)
            if step not in full or not self._both_have_losses(step):
                self._add_totals(step, pairs, has_drifted)

    def _add_totals(self, step: int, pairs: list[PairedTensor], has_drifted: bool) -> None:
        found = self._found
        if has_drifted and found.first is None and not found.is_undecided:
            found.is_undecided = True
            found.message = (
                f"No jump was found, but rounding has moved the weights more than "
                f"{later_steps.DRIFTED:.0%} apart by step {step:,}. Later steps cannot be judged."
            )
        self._later += 1
        for each in pairs:
            is_first = each.differs and found.first is None and not found.is_undecided
            found.add(each, later_steps.blame(each) if is_first else None)

    def _both_have_losses(self, step: int) -> bool:
        return bool(self._first.losses[step] and self._second.losses[step])

    def _step(self, step: int) -> None:
        first, second, forward = self._first, self._second, self._forward
        pair(first, second, first.forward[step], second.forward[step])
        nodes = second.forward[step]
        culprit = next(iter(self._without_logging(forward.lasting(nodes), step)), None)
        blamed = (
            forward_blame.blame(forward, culprit, step)
            if culprit and self._has_no_verdict
            else None
        )
        judged = [forward.judged[b] for b in nodes if b in forward.judged]
        self._add("forward", step, judged, culprit, blamed)
        if not self._both_have_losses(step):
            return
        backward = Backward(forward, step)
        theirs = (first.partner[a] for a in backward.nodes[first] if a in first.partner)
        nodes = sorted({*backward.nodes[second], *theirs}, reverse=True)
        culprit = next(backward.lasting(nodes), None)
        blamed = (
            backward_blame.blame(backward, culprit, step)
            if culprit and self._has_no_verdict
            else None
        )
        self._add("backward", step, backward.judged.values(), culprit, blamed)
        for run, gradients in backward.gradients.items():
            # A gradient penalty computes with them.
            used = (it for it in gradients.items() if run.consumers.get(it[1]))
            forward.noise[run] |= {index: backward.noise_of(run, node) for node, index in used}
        self._update((step, step), backward.noise[second])

    def _update(self, steps: tuple[int, int], gradient_noise: dict[int, float]) -> None:
        self._updates.has_parted = self._found.first is not None
        judged = list(self._updates.judge(steps, gradient_noise))
        culprit = next((each for each in judged if each.differs), None)
        blamed = self._updates.blame(culprit, steps) if culprit and self._has_no_verdict else None
        self._add("update", steps[1], judged, culprit, blamed)

    @property
    def _has_no_verdict(self) -> bool:
        return self._found.first is None and not self._found.is_undecided

    def _without_logging(self, lasting: Iterable[JudgedPair], step: int) -> Iterable[JudgedPair]:
        """Leave out the differences between values that the two runs merely log differently."""
        first, second, forward = self._first, self._second, self._forward
        has_loss, passed_over = self._both_have_losses(step), set[int]()
        for judged in lasting:
            a, b = judged.a, judged.b
            inputs = second.sources(b)
            is_alike = (
                first.entries[a].op == second.entries[b].op or second.entries[b].kind in SOURCES
            )
            is_alike &= {second.partner.get(it) for it in inputs} == {*first.sources(a)}
            is_logged = not passed_over.isdisjoint(inputs) or (
                has_loss and any(map(forward.differs, inputs))
            )
            if not is_alike:
                is_number = second.figures[b].size == 1 and all(
                    it in second.partner for it in inputs
                )
                is_logged |= has_loss or (is_number and b != second.forward[step][-1])
            if is_logged and b not in second.feeds_loss:
                passed_over.add(b)
            else:
                yield judged

    def _add(
        self,
        phase: Phase,
        step: int,
        judged: Iterable[JudgedPair],
        culprit: JudgedPair | None,
        blamed: Difference | None,
    ) -> None:
        for each in judged:
            first, second = self._first.entries[each.a], self._second.entries[each.b]
            # Before the runs part, a pair that differs is two spellings of something that does not.
            if each.differs and each is not culprit and self._found.first is None:
                continue
            figures = (
                each.distance,
                each.allowance,
                second.origin,
                first.origin,
                first.op,
                second.name,
            )
            paired = PairedTensor(phase, step, second.layer, second.op, each.differs, *figures)
            self._found.add(paired, blamed if each is culprit else None)

    def _accumulate_differently(self) -> bool:
        """Whether one run takes several passes for the update that the other makes from one."""
        first, second = self._first, self._second
        starts = [
            next((it.step for it in run.record.totals if it.weights), None)
            for run in (first, second)
        ]
        if None in starts or starts[0] == starts[1] or not self._both_have_losses(1):
            return False
        # A loss scaler that skips a step has the same loss.
        return (
            relative_distance(
                first.figures[first.losses[1][0]], second.figures[second.losses[1][0]]
            )
            > CLOSE / 10
        )

    def _by_updates(self) -> None:
        first, second = self._first, self._second
        steps = [
            sorted(step for step, each in run.updates.items() if each) for run in (first, second)
        ]
        weights = [
            [it for it in run.forward[1] if run.entries[it].kind == "parameter"]
            for run in (first, second)
        ]
        pair(first, second, *weights)
        list(self._forward.lasting(weights[1]))
        judged = [self._forward.judged[b] for b in weights[1] if b in self._forward.judged]
        culprit = next((each for each in judged if each.differs), None)
        self._add(
            "forward",
            1,
            judged,
            culprit,
            forward_blame.blame(self._forward, culprit, 1) if culprit else None,
        )
        self._full = []
        for both in zip(*steps, strict=False):
            self._update(both, {})
            self._full.append(both[1])
        self._found.notes.append(
            "The runs update after different numbers of backward passes, so only their weights, "
            "gradients and updates were compared, in the steps that were kept in full."
        )
        if self._full and self._found.first is None:
            self._found.message = (
                f"The runs agree within rounding in {counted(len(self._full), 'update')}."
            )
        elif self._found.first is None:
            self._found.is_undecided = True
            self._found.message = (
                "Too little could be paired: no update was kept in full in both runs."
            )

    def _conclude(self) -> None:
        found, runs = self._found, (self._first, self._second)
        if found.message:
            return
        counts = [self._count_verified(run) for run in runs]
        shares = sorted((part / whole if whole else 0.0 for part, whole in counts), reverse=True)
        only_totals = not self._full and found.pair_count
        if not only_totals and any(
            share < least for share, least in zip(shares, _LEAST_VERIFIED, strict=True)
        ):
            found.is_undecided = True
            found.message = (
                f"Too little could be paired to say where the runs part: {counts[0][0]:,} of the "
                f"first run's {counted(counts[0][1], 'result')}, and {counts[1][0]:,} of "
                f"the second's {counts[1][1]:,}."
            )
            return
        if (built_up := self._built_up_difference()) > _MOST_BUILT_UP:
            found.is_undecided = True
            found.message = (
                "No op adds more than rounding explains, but the rounding builds up until the "
                f"results are {wording.share(built_up)} apart. A fault could hide in that."
            )
            return
        steps = [f"{counted(len(self._full), 'step')} in full"] * bool(self._full)
        steps += [f"{counted(self._later, 'step')} by totals"] * bool(self._later)
        how = "bit for bit" if self._exact else "within rounding"
        tensors = counted(found.pair_count, "tensor")
        found.message = f"The runs agree {how} on {tensors}: {', and '.join(steps)}."
        if found.largest and not self._exact:
            found.notes.append(
                f"The largest difference between forward results is {wording.share(found.largest)}."
            )

    def _built_up_difference(self) -> float:
        """The largest difference that rounding has built up in a step's last forward tensor."""
        second, largest = self._second, 0.0
        for step in self._full:
            results = (
                it for it in second.forward[step][::-1] if _affects_outcome(second, it, step)
            )
            agreeing = (it for it in results if self._forward.agrees(second, it))
            last = next((it for it in agreeing if second.figures[it].size > 1), None)
            if last is not None:
                largest = max(
                    largest,
                    relative_distance(
                        self._first.figures[second.partner[last]], second.figures[last]
                    ),
                )
        return largest

    def _count_verified(self, run: Run) -> tuple[int, int]:
        """Count a run's results that agree or went into one that does, and all its results."""
        results: Sequence[int] = [
            index
            for step in self._full
            for index in run.forward[step]
            if run.entries[index].kind in ("result", "data") and _affects_outcome(run, index, step)
        ]
        verified = run.ancestors(it for it in results if self._forward.agrees(run, it))
        return len(verified.intersection(results)), len(results)


def _affects_outcome(run: Run, index: int, step: int) -> bool:
    """Whether a tensor leads to the run's outcome, unlike logging or an initialiser's draws."""
    if run.losses[step]:
        return index in run.feeds_loss
    is_used = bool(run.consumers.get(index))
    return (
        (index in run.in_model or not run.in_model)
        and (is_used or run.figures[index].size > 1 or index == run.forward[step][-1])
        and not (run.entries[index].output and not is_used)
    )
