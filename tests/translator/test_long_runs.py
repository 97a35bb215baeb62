"""Long loops, deep recursion, interrupts and threads."""

import gc
import signal
import sys
import threading
import time
import tracemalloc
import types
import weakref

import pytest

import sot_notebook
import sot_notebook.engine as paddle
from sot_notebook.engine import nn
from sot_notebook.engine.jit import to_static
from sot_notebook.engine.jit.sot import psdb
from sot_notebook.engine.translator import runtime

pytestmark = pytest.mark.usefixtures("quick_collections")


def kinds(stops):
    return [stop.kind for stop in stops]


def test_a_scalar_loop_is_handed_off_inside_with_and_try():
    def run(x, count, trail):
        total = 0
        with paddle.no_grad():
            try:
                for index in range(count):
                    total += index % 7
            finally:
                trail.append(total)
        return x + total

    x, trail = paddle.ones([1]), []
    with sot_notebook.record() as trace:
        result = to_static(run)(x, 100_000, trail)
    assert result.tolist() == run(x, 100_000, trail).tolist()
    assert trail[0] == trail[1]
    assert kinds(trace.fallbacks) == ["hot-loop"]
    assert len(trace.steps) < 200
    assert paddle.is_grad_enabled()


def test_a_long_comprehension_is_left_to_python():
    with sot_notebook.record() as trace:
        assert to_static(lambda: sum(i * i for i in range(10**5)))() == 333328333350000
    assert len(trace.steps) < 100


def test_idle_recursion_is_left_to_python():
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    with sot_notebook.record(max_steps=0) as trace:
        assert to_static(fibonacci)(24) == 46368
    assert kinds(trace.fallbacks) == ["recursion"]
    assert trace.steps_dropped < 10_000


def test_runaway_recursion_is_a_recursion_error():
    def plain(x):
        return plain(x + 1)

    @to_static
    def decorated(x):
        return decorated(x + 1)

    for function in (to_static(plain), decorated):
        with pytest.raises(RecursionError):
            function(paddle.ones([1]))


def trainer():
    paddle.seed(0)
    model, x = nn.Linear(2, 1), paddle.rand([4, 2])
    optimizer = paddle.optimizer.SGD(0.01, parameters=model.parameters())

    def train(steps, at_step):
        for step in range(steps):
            loss = (model(x) ** 2).mean()
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            at_step(step)
        return loss

    return train


def test_training_keeps_memory_flat_and_its_trace_small():
    objects = []

    @paddle.jit.not_to_static
    def count_objects(step):
        if step in (300, 1499):
            gc.collect()
            objects.append((len(gc.get_objects()), sys.getallocatedblocks()))

    with sot_notebook.record() as trace:
        to_static(trainer())(1500, count_objects)
    for early, late in zip(*objects, strict=True):
        assert late - early < 300
    assert len(trace.steps) < 1000
    assert trace.cache_hits > 1490
    assert kinds(trace.fallbacks) == ["not-to-static"]


def test_a_growing_history_does_not_fill_the_cache():
    @to_static
    def run(x):
        history, means = [], {}
        for step in range(300):
            x = x * 0.9
            history.append(x.sum().item())
            means[step] = sum(history[-3:]) / len(history)
        return means

    with sot_notebook.record() as trace:
        assert run(paddle.ones([2])) == run.__wrapped__(paddle.ones([2]))
    assert not trace.fallbacks


def test_guards_grow_with_the_objects_written_and_not_with_their_pairs():
    def guards(count):
        @to_static
        def run(x, logs):
            for log in logs:
                log.append(x * len(log))

        x, logs = paddle.ones([1]), [[] for _ in range(count)]
        with sot_notebook.record() as trace:
            run(x, logs)
        shared = [[] for _ in range(count - 1)]
        run(x, [*shared, shared[0]])
        assert [each.item() for each in shared[0]] == [0, 1]
        return len(trace.graphs[0].guards)

    assert guards(60) < 6 * guards(12)


def test_recording_and_replay_free_large_intermediates():
    @to_static
    def chain(x):
        for _ in range(20):
            x, _ = (x * 1.5).abs(), x
        return x

    chain(paddle.ones([1]))
    x = paddle.ones([500_000])
    for _ in range(2):
        tracemalloc.start()
        chain(x)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < 5 * 2_000_000


def test_the_cache_keeps_no_argument_or_class_alive():
    @to_static
    def run(x, holder):
        return x * holder.gain

    class Holder:
        gain = 2

    x, holder = paddle.ones([1]), Holder()
    references = [weakref.ref(each) for each in (x, holder, Holder)]
    run(x, holder)
    del x, holder, Holder
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def interrupt_after(seconds):
    main = threading.main_thread().ident
    timer = threading.Timer(seconds, signal.pthread_kill, (main, signal.SIGINT))
    timer.start()
    return timer


@pytest.mark.parametrize("tensor_work", [True, False])
def test_an_interrupt_runs_finally_and_leaves_the_cache_sound(tensor_work):
    def run(x, count, left, right, trail):
        try:
            with paddle.no_grad():
                trail.append(interrupt_after(delay) if count > 10 else None)
                for _ in range(count):
                    x = x + 1 if tensor_work else x
                    left[0] += 1
                    right[0] += 1
        finally:
            trail.append("finally")
        return x

    fast, handler = to_static(run), signal.getsignal(signal.SIGINT)
    for delay in (0.02, 0.05, 0.11):  # noqa: B007
        left, right, trail = [0], [0], []
        with pytest.raises(KeyboardInterrupt):
            fast(paddle.zeros([1]), 10**12, left, right, trail)
        assert trail[-1] == "finally"
        assert left[0] - right[0] in (0, 1)
        assert paddle.is_grad_enabled()
        assert signal.getsignal(signal.SIGINT) is handler
    assert fast(paddle.zeros([1]), 3, [0], [0], []).tolist() == [3.0 * tensor_work]


def test_an_interrupt_waits_for_the_commit_and_then_ends_a_sleep(monkeypatch):
    def interrupted(*args):
        signal.raise_signal(signal.SIGINT)
        return runtime.undoably(*args)

    @to_static
    def run(x, trail, seconds):
        trail.append(x + 1)
        trail.append("committed")
        time.sleep(seconds)
        trail.append("slept")

    monkeypatch.setitem(runtime.NAMES, "undoably", interrupted)
    run(paddle.ones([1]), [], 0)
    trail = []
    with pytest.raises(KeyboardInterrupt):
        run(paddle.ones([1]), trail, 30)
    assert trail[1:] == ["committed"]


def test_threads_share_a_function_but_not_a_recording():
    @to_static
    def run(x, gain):
        y = x * gain
        return y + 1 if y.sum() > 0 else y - 1

    results = {}

    def work(gain):
        results[gain] = {run(paddle.ones([1]), gain).item() for _ in range(50)}

    threads = [threading.Thread(target=work, args=(gain,)) for gain in (-2, -1, 1, 2)]
    with sot_notebook.record() as trace:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert results == {-2: {-3.0}, -1: {-2.0}, 1: {2.0}, 2: {3.0}}
    assert not trace.steps


def settle(x, turns):
    for _ in range(turns):
        x = x * 0.5 + 1 if x.sum() > 0 else x - 1
    return x


def fresh(function):
    """The same code, with a cache of its own."""
    return types.FunctionType(function.__code__, function.__globals__)


@pytest.mark.parametrize(("calls", "turns"), [(1, 1200), (60, 20)])
def test_a_loop_that_keeps_breaking_is_handed_to_python_and_says_so(calls, turns):
    x, translated = paddle.to_tensor([-3.0, 1.0]), to_static(fresh(settle))
    with sot_notebook.record() as first:
        results = [translated(x, turns).tolist() for _ in range(calls)]
    assert results == [settle(x, turns).tolist()] * calls
    with sot_notebook.record() as later:
        translated(x, turns)
    assert not later.breaks and not later.graphs
    for trace in first, later:
        assert {(stop.kind, stop.location.line) for stop in trace.fallbacks} == {
            ("break-in-loop", "x = x * 0.5 + 1 if x.sum() > 0 else x - 1")
        }


@pytest.mark.parametrize("is_forbidden", [False, True])
def test_it_stays_translated_on_large_tensors_or_if_a_fallback_is_forbidden(is_forbidden):
    function = psdb.check_no_fallback(fresh(settle)) if is_forbidden else fresh(settle)
    with sot_notebook.record() as trace:
        to_static(function)(paddle.ones([2 if is_forbidden else 20_000]), 1200)
    assert trace.breaks and not trace.fallbacks
