"""Follows the differences between two runs through a step, forward and then backward.

Each tensor has a *noise*: the difference that rounding has put into it. A pair *differs* when it is
further apart than its inputs' noise and its own op's rounding explain. Such a difference *lasts*
if it gets to a result, and does not vanish on the way as one between two spellings does.
"""

import abc
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sot_notebook.comparison import precisions, rounding
from sot_notebook.comparison.distances import (
    DecodedSummary,
    are_identical,
    distance,
    is_in_same_order,
)
from sot_notebook.comparison.runs import SOURCES, Run
from sot_notebook.diagnosis.ops import COMPILED_REGION
from sot_notebook.support.graphs import breadth_first
from sot_notebook.trace.fingerprint import Summary

_LARGE_DIFFERENCE = 0.2
_VANISHES = 1000
_WELL_CONDITIONED = "layer_norm", "rms_norm"
"""They are held to less, because another epsilon changes them so little."""
MOST_AMBIENT = 0.02
"""The most noise that a tensor is taken to have when nothing shows where it came from."""


@dataclass(slots=True)
class JudgedPair:
    """A pair of entries, with their distance and how much of it rounding allows.

    `a` is an index into the first run, and `b` into the second.
    """

    a: int
    b: int
    distance: float
    inherited: float
    allowance: float
    precision: str
    """The lowest that went into it."""
    explained: float = 0.0
    """The allowance if there were no limit on the digits that one op may lose."""

    @property
    def differs(self) -> bool:
        return self.distance > self.allowance


class Sweep(abc.ABC):
    """Follows differences through a step in one direction, forward or backward.

    Its nodes are always forward entries. The backward sweep compares their gradients.
    """

    def __init__(self, first: Run, second: Run, exact: bool) -> None:
        self.first, self.second, self.exact = first, second, exact
        self.judged: dict[int, JudgedPair] = {}
        """By the second run's node."""
        self.noise: dict[Run, dict[int, float]] = {first: {}, second: {}}
        self.unstable: dict[Run, set[int]] = {first: set(), second: set()}
        """The nodes with no agreeing partner whose ops magnify rounding past what is tolerable."""

    @abc.abstractmethod
    def before(self, run: Run, node: int) -> Sequence[int]: ...

    @abc.abstractmethod
    def after(self, run: Run, node: int) -> Sequence[int]: ...

    @abc.abstractmethod
    def figures(self, run: Run, node: int) -> DecodedSummary | None: ...

    @abc.abstractmethod
    def _judge(self, a: int, b: int) -> JudgedPair | None: ...

    @abc.abstractmethod
    def _amplification(self, run: Run, node: int) -> float: ...

    @abc.abstractmethod
    def _is_end(self, b: int) -> bool: ...

    def lasting(self, nodes: Sequence[int]) -> Iterator[JudgedPair]:
        """Judge the second run's `nodes` in order, and give the differences that last."""
        for b in nodes:
            a = self.second.partner.get(b)
            if a is not None and (judged := self._judge(a, b)) is not None:
                self.judged[b] = judged
                if not judged.differs:
                    self._accept(judged)
        if not any(self.differs(b) for b in nodes):
            return
        residues = self._residues(nodes)
        for b in filter(self.differs, nodes):
            found = min(self.judged[b].distance, 2)
            limit = found / (8 if found > _LARGE_DIFFERENCE else _VANISHES)
            if residues[b] > limit or (self.exact and residues[b]):
                yield self.judged[b]

    def differs(self, b: int) -> bool:
        return b in self.judged and self.judged[b].differs

    def agrees(self, run: Run, node: int) -> bool:
        b = node if run is self.second else run.partner.get(node, -1)
        return b in self.judged and not self.judged[b].differs

    def inherited(self, run: Run, node: int) -> float:
        return max([0.0, *[self.noise_of(run, it) for it in self.before(run, node)]])

    def noise_of(self, run: Run, node: int) -> float:
        """A node's rounding noise: measured if it agrees with its partner, else estimated."""
        if node in (noise := self.noise[run]):
            return noise[node]
        waiting = [node]
        while waiting:
            if waiting[-1] in noise:
                waiting.pop()
            elif unknown := [it for it in self.before(run, waiting[-1]) if it not in noise]:
                waiting += unknown
            else:
                noise[waiting[-1]] = self._estimate(run, waiting[-1])
        return noise[node]

    def _estimate(self, run: Run, node: int) -> float:
        inherited, unit = (
            self.inherited(run, node),
            precisions.unit(run.entries[node].summary.dtype),
        )
        if run.only_moves(node) and run.entries[node].op != "cast":
            return inherited
        estimate = math.hypot(self._amplification(run, node) * inherited, unit)
        # Precision that is lost here must not pass for noise further on.
        ceiling = max(inherited, rounding.tolerable_error(max(unit, precisions.SINGLE)) / 24)
        if estimate > 6 * ceiling:
            self.unstable[run].add(node)
        return min(estimate, ceiling)

    def _accept(self, judged: JudgedPair) -> None:
        first, second = self.figures(self.first, judged.a), self.figures(self.second, judged.b)
        noise = judged.distance
        if first and second and not are_identical(first, second):
            # A mask's large numbers, or another order of the axes, hide the noise that is there.
            is_hidden = not is_in_same_order(first, second, noise)
            floor = precisions.unit(judged.precision) / 4
            noise = max(noise, floor, judged.inherited if is_hidden else 0)
        self.noise[self.first][judged.a] = self.noise[self.second][judged.b] = noise

    def _residues(self, nodes: Sequence[int]) -> dict[int, float]:
        """For each node, the most that is left of a difference in it when the runs next agree."""
        residues: dict[int, float] = {}
        for b in reversed(nodes):
            left = [math.inf if self._is_end(b) else 0.0]
            for following in self.after(self.second, b):
                if not self.agrees(self.second, following):
                    left.append(residues.get(following, 0.0))
                elif self._only_dilutes(b, self.judged[following]):
                    left.append(math.inf)
                else:
                    left.append(self.judged[following].distance)
            residues[b] = max(left)
        return residues

    def _only_dilutes(self, b: int, following: JudgedPair) -> bool:
        """Whether an op agrees only because it averages this difference, or adds much to it."""
        if not self.differs(b) or following.distance <= min(self.judged[b].distance, 2) / 1e5:
            return False
        ops = self.first.entries[following.a].op, self.second.entries[following.b].op
        own, next_one = self.figures(self.second, b), self.figures(self.second, following.b)
        is_alike = ops[0] == ops[1] and self.judged[b].a in self.before(self.first, following.a)
        if not (is_alike and own and next_one):
            return False
        if own.size >= 8 * next_one.size:
            return True
        is_sum = "additive" in self.second.roles(following.b)
        return is_sum and self.judged[b].distance * own.rms < 3 * following.distance * next_one.rms

    def _exactly(self, a: int, b: int, first: DecodedSummary, second: DecodedSummary) -> JudgedPair:
        found = 0.0 if are_identical(first, second) else max(distance(first, second), 1e-300)
        return JudgedPair(a, b, found, 0.0, 0.0, second.summary.dtype)

    def _precision(self, a: int, b: int) -> str:
        lowest = max(self.first.precisions[a], self.second.precisions[b], key=precisions.unit)
        # Paddle's kernels take their constants as float32, whatever the tensor's type.
        is_port = self.first.record.producer != self.second.record.producer
        return "float32" if is_port and lowest == "float64" else lowest


class Forward(Sweep):
    """Compares the results of ops. One instance serves for all steps."""

    def __init__(self, first: Run, second: Run, exact: bool) -> None:
        super().__init__(first, second, exact)
        self.weight_drift = 0.0
        """The largest noise in any parameter so far."""
        self.ambient = 0.0
        """The largest noise in any result so far."""

    def before(self, run: Run, node: int) -> Sequence[int]:
        return run.sources(node)

    def after(self, run: Run, node: int) -> Sequence[int]:
        return run.consumers.get(node, ())

    def figures(self, run: Run, node: int) -> DecodedSummary:
        return run.figures[node]

    def _amplification(self, run: Run, node: int) -> float:
        return rounding.amplification(run, node)

    def _is_end(self, b: int) -> bool:
        run, entry = self.second, self.second.entries[b]
        if entry.is_loss or b not in run.partner:
            return entry.is_loss
        a = run.partner[b]
        if run.consumers.get(b) and self.first.consumers.get(a):
            return False
        # An initialiser's result is copied into a weight, and may well be overwritten.
        return not entry.output and (b in run.in_model or not run.in_model)

    def _accept(self, judged: JudgedPair) -> None:
        super()._accept(judged)
        self.ambient = min(max(self.ambient, judged.distance), MOST_AMBIENT)

    def _judge(self, a: int, b: int) -> JudgedPair:
        first, second = self.first, self.second
        left, right = first.figures[a], second.figures[b]
        if self.exact or left.is_copy_of(right):
            return self._exactly(a, b, left, right)
        entries = first.entries[a], second.entries[b]
        inherited = max(self.inherited(first, a), self.inherited(second, b))
        if entries[1].kind in SOURCES and "float" in right.summary.dtype:
            # It may have been computed unseen: running statistics, or a trip through NumPy.
            is_weight = entries[1].kind == "parameter"
            inherited = max(inherited, self.weight_drift, 0.0 if is_weight else self.ambient)
        precision = self._precision(a, b)
        unit = precisions.unit(precision)
        is_same_kernel = first.record.producer == second.record.producer and (
            entries[0].op == entries[1].op != COMPILED_REGION.name
        )
        own = rounding.own_error(unit, rounding.terms(second, b), is_same_kernel)
        judged = JudgedPair(a, b, distance(left, right), inherited, 0.0, precision)
        judged.allowance = own + rounding.propagated_error(inherited)
        if is_same_kernel and entries[1].op in _WELL_CONDITIONED:
            judged.allowance = rounding.own_error(unit, 1, is_same_kernel) + 10 * inherited
        if not judged.differs:
            return judged
        steepness = max(
            rounding.amplification(first, a, right.norm),
            rounding.amplification(second, b, left.norm),
        )
        judged.explained = 4 * steepness * (inherited + unit)
        judged.explained += 4 * rounding.underflow(precision, max(left.rms, right.rms))
        by_chance = rounding.is_reduction(second, b) and precision != "float16"
        limit = math.inf if by_chance else rounding.tolerable_error(max(unit, precisions.SINGLE))
        judged.allowance = max(judged.allowance, min(judged.explained, limit))
        if rounding.is_discrete(second, b):
            judged.allowance += rounding.threshold_error(inherited, right.size, right.blocks)
        return judged


class Backward(Sweep):
    """Compares the gradients of one step, at the forward entries that agree."""

    def __init__(self, forward: Forward, step: int) -> None:
        super().__init__(forward.first, forward.second, forward.exact)
        self.forward = forward
        self.gradients = {run: run.gradients[step] for run in (self.first, self.second)}
        self.nodes = {run: _graph(run, step) for run in (self.first, self.second)}

    def before(self, run: Run, node: int) -> Sequence[int]:
        nodes = self.nodes[run]
        return [it for it in run.consumers.get(node, ()) if it in nodes]

    def after(self, run: Run, node: int) -> Sequence[int]:
        return [it for it in run.sources(node) if it in self.nodes[run]]

    def figures(self, run: Run, node: int) -> DecodedSummary | None:
        gradient = self.gradients[run].get(node)
        return None if gradient is None else run.figures[gradient]

    def pair_figures(self, a: int, b: int) -> tuple[DecodedSummary, DecodedSummary] | None:
        """A pair's two gradients. A weight that has one in only one run has zeros in the other."""
        left, right = self.figures(self.first, a), self.figures(self.second, b)
        if left and right:
            return left, right
        kinds = {self.first.entries[a].kind, self.second.entries[b].kind}
        is_weight = kinds & {"parameter", "update"} and self.second.entries[b].layer
        if (only := left or right) is None or not is_weight:
            return None
        zeros = DecodedSummary(Summary(only.summary.dtype, only.summary.shape, "0" * 8, 0.0))
        return left or zeros, right or zeros

    def _is_end(self, b: int) -> bool:
        sources = self.second.sources(b)
        has_gradient = b in self.gradients[self.second] or b in self.judged
        return has_gradient and not any(it in self.gradients[self.second] for it in sources)

    def _amplification(self, run: Run, node: int, norm: float = 0.0) -> float:
        """How much the sum that makes a gradient cancels: its size if it did not, over its size."""
        own, value, natural, steepest = self.figures(run, node), run.figures[node], 0.0, 1.0
        for consumer in self.before(run, node):
            if (received := self.figures(run, consumer)) is None:
                continue
            result = run.figures[consumer]
            others = [run.figures[it].rms for it in run.sources(consumer) if it != node]
            is_summed = value.size < result.size or "product" in run.roles(consumer)
            scale = max([*others, 1.0]) if is_summed else result.norm / (value.norm or math.inf)
            if "softmax" in run.roles(consumer):
                steepest = max(steepest, rounding.amplification(run, consumer))
            natural = max(natural, received.norm * scale)
        size = max(own.norm if own else 0.0, norm)
        return max(natural / size, steepest) if size else 1.0

    def _estimate(self, run: Run, node: int) -> float:
        if self.figures(run, node) is None:
            return self.inherited(run, node)
        unit = precisions.unit(run.entries[node].summary.dtype)
        inherited = max(self.inherited(run, node), self._read_noise(run, node))
        estimate = math.hypot(self._amplification(run, node) * inherited, unit)
        return min(max(estimate, self._threshold_error(run, node) / 6), 1.0)

    def _read_noise(self, run: Run, node: int) -> float:
        """The noise in the forward values that the derivatives which lead to `node` read."""
        forward, users = self.forward, self.before(run, node)
        reading = (it for it in users if "linear" not in run.roles(it))
        noises = (max(forward.noise_of(run, it), forward.inherited(run, it)) for it in reading)
        return max(noises, default=0.0)

    def _threshold_error(self, run: Run, node: int) -> float:
        kinked = [it for it in self.before(run, node) if rounding.has_kink(run, it)]
        noise = max((self._kink_noise(run, it) for it in kinked), default=0.0)
        size = max(run.figures[it].size for it in (node, *kinked))
        return rounding.threshold_error(noise, size, run.figures[node].blocks) if noise else 0.0

    def _kink_noise(self, run: Run, user: int) -> float:
        is_fused = not run.roles(user) and run.entries[user].op == COMPILED_REGION.name
        own = self.forward.noise_of(run, user) if is_fused else 0.0
        return max(self.forward.inherited(run, user), own)

    def _judge(self, a: int, b: int) -> JudgedPair | None:
        first, second = self.first, self.second
        if self.forward.differs(b) or (pair := self.pair_figures(a, b)) is None:
            return None
        left, right = pair
        if self.exact or left.is_copy_of(right):
            return self._exactly(a, b, left, right)
        sides = (first, a), (second, b)
        inherited = max(max(self.inherited(*it), self._read_noise(*it)) for it in sides)
        dtypes = [run.precisions[it] for run, node in sides for it in self.before(run, node)]
        precision = max([self._precision(a, b), *dtypes], key=precisions.unit)
        unit = precisions.unit(precision)
        terms = max((second.figures[it].size for it in self.before(second, b)), default=1)
        own = rounding.own_error(unit, terms / (right.size or 1), is_same_kernel=False)
        judged = JudgedPair(a, b, distance(left, right, is_even=False), inherited, 0.0, precision)
        judged.allowance = own + rounding.propagated_error(inherited)
        if judged.differs:
            steepness = max(
                self._amplification(first, a, right.norm), self._amplification(second, b, left.norm)
            )
            judged.allowance += 4 * steepness * (inherited + unit)
            judged.allowance += max(self._threshold_error(*it) for it in sides)
            largest = max(left.rms, right.rms)
            judged.explained = judged.allowance + 4 * rounding.underflow(precision, largest)
            judged.allowance = max(judged.allowance, min(judged.explained, 0.25))
        return judged


def _graph(run: Run, step: int) -> set[int]:
    """The entries that a step's gradients reach, or would reach but for a detach."""

    def sources(index: int) -> Sequence[int]:
        is_of_step = index in run.gradients[step] or run.entries[index].step == step
        return run.sources(index) if is_of_step else ()

    return set(breadth_first([*run.gradients[step], *run.losses[step]], sources))
