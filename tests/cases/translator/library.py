"""What models use of the layer API and the standard library."""

import copy
import dataclasses
import itertools
from collections import OrderedDict, deque

import numpy as np


def pair(fw, low=1.0):
    return fw.to_tensor([low, low + 1])


def model(fw):
    fw.seed(0)
    net = fw.nn.Layer()
    net.first = fw.nn.Linear(2, 2)
    net.rest = fw.nn.LayerList([fw.nn.Linear(2, 2, bias_attr=False)])
    net.register_buffer("mean", pair(fw))
    return net


def case_whole_layer_walks(fw, jit):
    """They follow the model as it gains, shares and loses parts."""

    @jit
    def run(net):
        decay = sum(p.sum() for name, p in net.named_parameters(prefix="m") if "bias" not in name)
        counts = len(net.parameters()), len(net.sublayers(True)), len([*net.children()])
        for layer in reversed(net.rest):
            decay = decay + layer.weight.mean()
        return decay, counts, net.buffers()[0] * 2, list(net.state_dict())

    net = model(fw)
    results = [run(net), run(net)]
    net.rest.append(fw.nn.Linear(2, 2))
    results.append(run(net))
    net.rest[0].weight = net.first.weight
    return [*results, run(net), run(model(fw))]


def case_layer_walk_sees_what_the_loop_adds(fw, jit):
    @jit
    def run(net, extra):
        names = []
        for _, (name, layer) in enumerate(net.named_sublayers()):
            names.append(name)
            if name == "first":
                layer.extra = extra
        return names, len(net.sublayers()), net.mean * 2

    return [run(model(fw), fw.nn.ReLU()) for _ in range(3)]


def case_overridden_layer_walk_runs_once(fw, jit):
    trail = []

    class Partly(fw.nn.Linear):
        def named_parameters(self, *args):
            trail.append("asked")
            yield "weight", self.weight

    @jit
    def run(net):
        return [p.abs() * 0 for p in net.parameters()]

    net = Partly(2, 2)
    return run(net), run(net), trail


def case_whole_iterators_escape_half_used(fw, jit):
    @jit
    def run(net, x):
        named, inner = net.named_parameters(), iter([x, x + 1, x + 2])
        ring = itertools.cycle(itertools.chain((x * 2,), itertools.islice(inner, 1, None)))
        return next(named)[0], next(ring), next(ring), named, inner, ring

    results, net = [], model(fw)
    for _ in range(2):
        *taken, named, inner, ring = run(net, pair(fw))
        rest = [name for name, _ in named], list(inner), next(ring)
        results.append((taken, rest, type(ring).__name__))
    return results


def case_whole_itertools(fw, jit):
    @jit
    def run(x, later):
        seen = []
        for item in itertools.chain([x], later):
            seen.append(item)
            if len(seen) == 1:
                later.append(x * 3)
        return (
            seen,
            [a - b for a, b in itertools.pairwise(seen)],
            [*itertools.product("ab", [x], repeat=1), *itertools.combinations(iter(seen), 2)],
            list(itertools.zip_longest(seen, itertools.repeat(x, 1), fillvalue=0)),
            list(zip(seen, itertools.count(5, step=2), strict=False)),
        )

    return [run(pair(fw, low), [pair(fw)]) for low in (1.0, 5.0)]


def case_itertools_over_lazy_and_bad_arguments(fw, jit):
    @jit
    def run(x):
        table, errors = {"a": x}, []
        both = itertools.chain([x], table.values())
        table["b"] = x + 1
        for stop in (-1, "s"):
            try:
                itertools.islice([x], stop)
            except ValueError as error:
                errors.append(str(error))
        return list(both), list(itertools.islice((x * k for k in range(9)), 2)), errors

    return [run(pair(fw)), run(pair(fw))]


def case_whole_deques(fw, jit):
    @jit
    def run(x, window, other):
        window.append(x * 2)
        queue = deque([x], maxlen=3)
        queue.extendleft([x + 1, x + 2, x + 3])
        queue.rotate(1)
        try:
            deque().pop()
        except IndexError as error:
            queue.appendleft(str(error))
        return queue.pop(), [*reversed(queue)], other[-1], sum(other), queue.maxlen, bool(queue)

    first, second = (deque([pair(fw), pair(fw, 7.0)], maxlen=2) for _ in range(2))
    results = [run(pair(fw, low), first, second) for low in (1.0, 2.0)]
    return [*results, run(pair(fw, 3.0), first, first), list(first)]


def case_a_filling_window_does_not_fill_the_cache(fw, jit):
    @jit
    def run(x, window):
        window.append(x * 2)
        return len(window) * window[0]

    window = deque(maxlen=20)
    return [run(pair(fw, float(step)), window) for step in range(12)]


@dataclasses.dataclass
class Settings:
    sizes: list
    extra: object = None


def case_whole_copies(fw, jit):
    """A deep copy shares within itself what the original did, and nothing with the original."""

    @jit
    def run(x, settings):
        deep, shallow = copy.deepcopy(settings), copy.copy(settings)
        deep.sizes.append(2)
        shallow.extra = copy.copy([x * deep.sizes[0]])
        return vars(deep), vars(shallow), shallow.sizes is settings.sizes, vars(settings)

    shared = [1]
    inputs = [Settings([1], {"k": ([1],)}) for _ in range(2)] + [Settings(shared, {"k": (shared,)})]
    return [run(pair(fw), each) for each in inputs]


def case_copies_that_have_a_say(fw, jit):
    class Forgetful:
        def __getstate__(self):
            return {"kept": 1}

    @jit
    def run(x, thing, ring):
        twin = copy.deepcopy(ring)
        return vars(copy.copy(thing)), twin[0] is twin, twin is ring, x + 1

    thing, ring = Forgetful(), []
    thing.dropped = 2
    ring.append(ring)
    return [run(pair(fw), thing, ring) for _ in range(2)]


def case_whole_a_dict_with_attributes(fw, jit):
    class Options(dict):
        __getattr__ = dict.__getitem__
        __setattr__ = dict.__setitem__

    @jit
    def run(x, options):
        options.calls = options.calls + 1
        return x * options.gain

    options = Options(gain=2, calls=0)
    return [run(pair(fw), options) for _ in range(3)], options, vars(options)


def case_whole_numpy_on_fixed_numbers(fw, jit):
    @jit
    def run(x):
        scale = -1 / np.sqrt(x.shape[-1])
        return x * scale, scale, int(np.prod(x.shape)), x + fw.finfo(x.dtype).eps

    return [run(pair(fw)), run(pair(fw, 3.0))]


def case_numpy_on_changing_numbers(fw, jit):
    @jit
    def run(x, step, items):
        items *= np.prod([2])
        with np.errstate(divide="raise"):
            try:
                return x * np.log(step), items
            except FloatingPointError:
                return x, items

    return [run(pair(fw), step % 11, [1]) for step in range(13)]


def case_whole_popping_and_reordering_dicts(fw, jit):
    @jit
    def run(x, table, recent):
        key, value = table.popitem()
        recent.move_to_end("a")
        recent["c"] = x * value
        recent.move_to_end("c", last=False)
        order = list(recent)
        recent.move_to_end("b")
        errors = []
        for failing in ({}.popitem, lambda: recent.move_to_end("z")):
            try:
                failing()
            except KeyError as error:
                errors.append(error.args)
        return key, order, recent.popitem(last=False), list(recent), errors

    def call(*keys):
        table, recent = dict.fromkeys(keys, 2), OrderedDict.fromkeys(keys, 1)
        return run(fw.to_tensor([1.0]), table, recent), table, recent

    return [call("a", "b"), call("a", "b"), call("b", "a", "d")]


def case_whole_dicts_from_keys(fw, jit):
    @jit
    def run(x, names):
        ordered = OrderedDict.fromkeys(name.upper() for name in names)
        return dict.fromkeys(names, x * 2), ordered, {}.fromkeys(range(2))

    return [run(fw.to_tensor([1.0]), names) for names in ("ab", "ab", ["c"])]


def case_whole_searches_that_stop_before_a_tensor(fw, jit):
    @jit
    def run(x, items):
        found = [items.index("a"), items.index("a", 1), items.index(2, -3, 3), (x, 1).index(x)]
        items.remove("a")
        for search in ([None].remove, [("a",)].index, (("a",),).index):
            try:
                search("z")
            except ValueError as error:
                found.append(str(error))
        return x * len(items), found

    x = fw.to_tensor([1.0])
    return [(run(x, items), items) for items in (["a", 2, "a", x], ["a", 2, "a", x])]


def case_whole_super_as_an_argument(fw, jit):
    class Base:
        def scaled(self, x):
            return x * self.gain

    class Middle(Base):
        def scaled(self, x):
            return x - self.gain

    class Last(Middle):
        def __init__(self, gain):
            self.gain = gain

    run, x = jit(lambda parent, x: parent.scaled(x)), fw.to_tensor([1.0])
    proxies = super(Middle, Last(2)), super(Middle, Last(2)), super(Last, Last(3))
    return [run(proxy, x) for proxy in proxies]
