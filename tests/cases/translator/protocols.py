"""Python's data model: operators, descriptors, hooks and iterators that the user defines."""

import abc
import collections
import collections.abc
import contextlib
import dataclasses
import enum
import functools
import math
import operator
import types
import typing
import warnings
import weakref


def pair(fw, low=1.0):
    return fw.to_tensor([low, low + 1])


def case_whole_operators_in_order(fw, jit):
    """Reflected, in-place and inherited operators are tried in Python's order."""
    trail = []

    class Gain:
        def __init__(self, value):
            self.value = value

        def __add__(self, other):
            trail.append("add")
            return Gain(self.value + other.value) if type(other) is Gain else NotImplemented

        def __rmul__(self, other):
            trail.append("rmul")
            return other * self.value

        def __eq__(self, other):
            trail.append("eq")
            return self.value == other.value if isinstance(other, Gain) else NotImplemented

        def __neg__(self):
            return Gain(-self.value)

    class Loud(Gain):
        def __radd__(self, other):
            trail.append("radd")
            return Gain(100)

    @jit
    def run(x, gain):
        total = gain
        total += -Gain(1)
        try:
            gain + 1
        except TypeError as error:
            trail.append(str(error))
        return x * (2 * total), (gain + Loud(1)).value, gain != total, gain == 3

    return [run(pair(fw), Gain(value)) for value in (3, 3, 5)], trail


def case_whole_containers_of_the_user(fw, jit):
    """Length, truth, items, membership and iteration go to the class's own methods."""

    class Ring:
        def __init__(self, items):
            self.items = items

        def __len__(self):
            return len(self.items)

        def __getitem__(self, index):
            return self.items[index % len(self)]

        def __setitem__(self, index, item):
            self.items[index % len(self)] = item

        def __iter__(self):
            yield from self.items

    @jit
    def run(x, ring):
        if not ring:
            return x * 0
        ring[7] = 5
        first, *_ = ring
        return x * ring[-3] + sum(ring) + (5 in ring) + first

    return [run(pair(fw), Ring(items)) for items in ([1, 2], [], [1, 2], [4, 5, 6])]


def case_whole_iterator_class(fw, jit):
    """StopIteration from `__next__` ends the loop and goes no further."""

    class Countdown:
        def __init__(self, left):
            self.left = left

        def __iter__(self):
            return self

        def __next__(self):
            if not self.left:
                raise StopIteration
            self.left -= 1
            return self.left

    @jit
    def run(x, start):
        ticks = Countdown(start)
        for tick in ticks:
            x = x * 2 + tick
        return x, next(ticks, "done"), list(Countdown(2))

    return [run(pair(fw), start) for start in (3, 3, 0)]


def case_whole_descriptors_slots_and_hooks(fw, jit):
    """Descriptors, slots, `__getattr__` and `__setattr__` each run once per access."""
    trail = []

    class Doubled:
        def __get__(self, owner, cls):
            trail.append("get")
            return owner.raw * 2

        def __set__(self, owner, value):
            owner.raw = value / 2

    class Config:
        __slots__ = ("raw", "spare")
        twice = Doubled()

        def __getattr__(self, name):
            trail.append(name)
            if name == "spare":
                return -1
            raise AttributeError(name)

        def __setattr__(self, name, value):
            trail.append(f"set {name}")
            object.__setattr__(self, name, value)

        @classmethod
        def make(cls):
            return cls()

        @staticmethod
        def unit():
            return 1

    @jit
    def run(x, config):
        config.twice = 6.0
        seen = config.spare, hasattr(config, "nothing"), getattr(config, "absent", 0)
        config.spare = Config.make().unit()
        return x * config.twice, seen

    config = Config()
    return [run(pair(fw), config) for _ in range(3)], trail


def case_whole_class_counter(fw, jit):
    """A write to a class is read back at once, and by the next call."""

    class Block:
        calls = 0

    @jit
    def run(x, block):
        type(block).calls += 1
        return x * block.calls

    return [run(pair(fw), Block()) for _ in range(4)], Block.calls


def case_whole_lazy_adapters(fw, jit):
    """enumerate, zip, map and filter take one item at a time from a generator."""
    trail = []

    def numbers(name, count):
        for number in range(count):
            trail.append((name, number))
            yield number

    @jit
    def run(x, count):
        for index, number in enumerate(numbers("a", count), 1):
            x = x + index * number
        for left, right in zip(numbers("b", count), reversed([7, 8])):
            x = x + left * right
        odd = filter(lambda number: number % 2, map(abs, numbers("c", 5)))
        return x * next(odd), any(number > 0 for number in numbers("d", 9))

    return [run(pair(fw), count) for count in (3, 3, 1)], trail


def case_adapters_escape(fw, jit):
    """Half-used iterators come out at the right position."""

    @jit
    def run(x, items):
        inner = iter(items)
        counted = enumerate(inner)
        lazy = enumerate(item * 2 for item in items)
        return x + next(counted)[1] + next(lazy)[1], inner, lazy

    results = [run(pair(fw), [1, 2, 3]) for _ in range(2)]
    return [(y, list(inner), list(lazy)) for y, inner, lazy in results]


def case_whole_yield_from(fw, jit):
    """Sends, throws and the return value pass through a delegating generator."""

    def inner(x, trail):
        try:
            gain = yield x
            yield x * gain
        except KeyError:
            trail.append("inner caught")
        return x - 1

    def outer(x, trail):
        last = yield from inner(x + 1, trail)
        yield from [last, last * 2]

    @jit
    def run(x):
        trail = []
        stream = outer(x, trail)
        return [next(stream), stream.send(3), stream.throw(KeyError), *stream], trail

    return [run(pair(fw)), run(pair(fw, 5.0))]


def case_whole_context_manager_function(fw, jit):
    """An exception is thrown into a generator-based manager, which may swallow it."""
    trail = []

    @contextlib.contextmanager
    def guarded(name):
        trail.append(f"enter {name}")
        try:
            yield len(name)
        except KeyError as error:
            trail.append(repr(error))
        finally:
            trail.append(f"exit {name}")

    @jit
    def run(x, kind):
        try:
            with guarded("outer") as outer, guarded("in") as inner:
                x = x * outer + inner
                if kind:
                    raise kind("k")
        except ValueError as error:
            return -x, f"{error}"
        return x, None

    return [run(pair(fw), kind) for kind in (None, KeyError, ValueError) * 2], trail


def case_abandoned_generator_closes_on_time(fw, jit):
    """A generator's finally runs as the loop is left, not at the end of the call."""
    trail = []

    def source():
        try:
            yield 1
            yield 2
        finally:
            trail.append("closed")

    @jit
    def run(x):
        for number in source():
            x = x + number
            break
        trail.append("after")
        return x * 2

    return [run(pair(fw)), run(pair(fw))], trail


def case_objects_die_on_time(fw, jit):
    """Neither a recording nor a replay keeps an object alive."""
    trail = []

    class Handle:
        def __del__(self):
            trail.append("freed")

    class Plain:
        pass

    @jit
    def run(x):
        handle, plain = Handle(), Plain()
        reference = weakref.ref(plain)
        x = x + 1
        del handle
        trail.append("after")
        del plain
        return x, reference() is None

    return [run(pair(fw)), run(pair(fw))], trail


def case_stop_iteration_inside_generator(fw, jit):
    """StopIteration that leaves a generator becomes a RuntimeError."""

    def leaky():
        yield next(iter(()))

    @jit
    def run(x):
        try:
            return x + sum(leaky())
        except RuntimeError as error:
            return x * 2, str(error), type(error.__cause__).__name__

    return [run(pair(fw)), run(pair(fw))]


def case_whole_builtins_over_tensors(fw, jit):
    """sum, sorted, min and max work through lists and dicts that hold tensors."""

    @jit
    def run(x, **weights):
        named = sorted((name, x * weight) for name, weight in weights.items())
        longest = max(weights, key=len)
        ranked = sorted(weights, key=weights.get, reverse=True)
        total = sum(part for _, part in named)
        return total * min(weights.values()), longest, "-".join(name for name in ranked)

    calls = {"b": 2.0, "aa": 3.0}, {"b": 2.0, "aa": 3.0}, {"b": 5.0, "aa": 0.5}
    return [run(pair(fw), **weights) for weights in calls]


def case_whole_standard_helpers(fw, jit):
    """Everyday helpers from the standard library need no break."""

    @dataclasses.dataclass(frozen=True)
    class Options:
        gain: float
        names: tuple = ("a",)

    def scale(x, gain, shift=0):
        return x * gain + shift

    def logged(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs) + 1

        return wrapper

    wrapped, halve = logged(scale), functools.partial(scale, gain=0.5)

    @jit
    def run(x, gain):
        import math as maths

        options = Options(gain)
        state = types.SimpleNamespace(y=halve(x, shift=1))
        ordered = collections.OrderedDict(first=wrapped(state.y, options.gain))
        ordered["second"] = functools.partial(scale, x)(maths.sqrt(4))
        merged = {**ordered} | {"third": typing.cast(float, operator.mul(x, 3))}
        kinds = isinstance(options.names, collections.abc.Sequence), isinstance(gain, int | float)
        return list(merged.items()), kinds, options == Options(2.0), {1, 2} & {2, len(merged)}

    return [run(pair(fw), gain) for gain in (2.0, 2.0, 3.0)]


def case_whole_defaults_sets_and_members(fw, jit):
    """Default factories, in-place set operators, valued enums and reduce stay in the graph."""

    class Mode(str, enum.Enum):
        SUM = "sum"
        MEAN = "mean"

    @dataclasses.dataclass
    class Options:
        gain: float
        mode: Mode

    @jit
    def run(x, options, counts):
        counts[options.mode == "sum"] += 1
        groups, seen = collections.defaultdict(list), {1, 2}
        groups["parts"].append(x * dataclasses.replace(options, gain=3.0).gain)
        seen |= {3}
        seen -= {1}
        return functools.reduce(operator.add, groups["parts"], x), dict(groups), sorted(seen)

    counts = collections.defaultdict(int)
    modes = Mode.SUM, Mode.MEAN, Mode.SUM, Mode.SUM, Mode.SUM
    return [run(pair(fw), Options(1.0, mode), counts) for mode in modes], dict(counts)


def case_whole_identity_of_a_constant(fw, jit):
    """A large constant is the same object as itself, and not as an equal one."""

    @jit
    def run(x, number):
        own = 10**9
        return x + (number is own), own

    _, own = run(pair(fw), None)
    return [run(pair(fw), number)[0] for number in (int("1000000000"), own, own)]


def case_whole_registered_base(fw, jit):
    """Registering a class with an abstract base changes the branch taken."""

    class Base(abc.ABC):  # noqa: B024
        pass

    class Thing:
        pass

    @jit
    def run(x, thing):
        return x + 1 if isinstance(thing, Base) else x - 1

    results = [run(pair(fw), Thing()), run(pair(fw), Thing())]
    Base.register(Thing)
    return [*results, run(pair(fw), Thing())]


def case_whole_errors_from_builtins(fw, jit):
    """Errors from lookups, arithmetic and unpacking carry Python's own messages."""

    @jit
    def run(x, table, count):
        seen = []
        attempts = (
            lambda: table["missing"],
            lambda: [1][count],
            lambda: 1 / (count - 2),
            lambda: int("twelve"),
            lambda: math.sqrt(-count),
            lambda: undefined_name,  # noqa: F821
            lambda: [first for first, _ in [range(count)]],
            lambda: table.nothing,
        )
        for attempt in attempts:
            try:
                seen.append(attempt())
            except Exception as error:
                seen.append((type(error).__name__, str(error)))
        return x + len(seen), seen

    return [run(pair(fw), {}, count) for count in (2, 2, 3, 0, 2, 1)]


def case_whole_numbers_go_dynamic(fw, jit):
    """A counter and a batch size that keep changing do not fill the cache."""

    class Schedule:
        step = 0

    @jit
    def run(x, schedule):
        schedule.step += 1
        rate = 1 / math.sqrt(schedule.step)
        rows = x.reshape([x.shape[0], -1]) * rate
        if schedule.step % 10 == 0:
            rows = rows + 1
        return rows.sum(axis=0) / rows.shape[0], f"step {schedule.step}"

    schedule = Schedule()
    return [run(fw.ones([size, 2]), schedule) for size in range(1, 25)]


def case_whole_shape_depends_on_data(fw, jit):
    """The size of a masked selection is checked on every replay."""

    @jit
    def run(x, total):
        total.add_(fw.ones([1]))
        kept = x[x > 0]
        return kept.sum() / kept.shape[0] if kept.shape[0] else x.sum()

    total = fw.zeros([1])
    inputs = [1.0, 2.0], [1.0, -2.0], [-1.0, -2.0], [3.0, 5.0], [-1.0, 4.0]
    return [run(fw.to_tensor(values), total) for values in inputs], total


def case_whole_namespaces_alias(fw, jit):
    """An attribute and an item of the same `__dict__` are one variable."""

    class Box:
        pass

    @jit
    def run(x, box, table):
        table["gain"] = 7.0
        return x * box.gain

    results = []
    for aliased in (False, True, False, True):
        box = Box()
        box.gain = 2.0
        results.append(run(pair(fw), box, vars(box) if aliased else {}))
    return results


def case_frame_is_seen_by_real_calls(fw, jit):
    """locals(), eval and warnings see the user's frame."""

    def helper(x, gain):
        y = x * gain
        warnings.warn("careful", stacklevel=2)
        return eval("y + gain"), sorted(locals())

    @jit
    def run(x):
        return helper(x + 1, 2)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [run(pair(fw)), run(pair(fw))]
    return results, [(each.filename == __file__, each.lineno) for each in caught]


def case_bad_calls_keep_their_words(fw, jit):
    """Wrong calls, stars and managers fail in Python's own words."""

    def takes_one(x):
        return x

    def complaints(*attempts):
        for attempt in attempts:
            try:
                attempt()
            except TypeError as error:
                yield str(error)

    @jit
    def run(x):
        x = x * 2
        calls = complaints(
            lambda: takes_one(),
            lambda: takes_one(x, x=x),
            lambda: takes_one(**{"x": 1}, **{"x": 2}),  # noqa: PIE804
            lambda: takes_one(*5),
            lambda: takes_one(**5),
        )
        others = complaints(lambda: [*5], lambda: {**5}, lambda: {[]: 1}, lambda: len(5), x)
        seen = [*calls, *others]
        try:
            with 5:
                pass
        except (TypeError, AttributeError) as error:
            seen.append(str(error))
        return x + 1, seen

    return [run(pair(fw)), run(pair(fw))]


def case_whole_traceback_lines(fw, jit):
    """An escaping exception names the same frames and lines, on replay too."""

    def inner(x):
        try:
            raise KeyError(x.shape[0])
        finally:
            x = x + 1

    @jit
    def run(x):
        return inner(x * 2)

    results = []
    for _ in range(2):
        try:
            run(pair(fw))
        except KeyError as error:
            entry, places = error.__traceback__, []
            while entry is not None:
                frame = entry.tb_frame
                if frame.f_code.co_filename == __file__:
                    places.append((frame.f_code.co_name, entry.tb_lineno, frame.f_locals.get("x")))
                entry = entry.tb_next
            results.append(places)
    return results
