"""Patches are undone in every way out, and a fault in a watcher stays ours."""

import sys
import types

import pytest

from sot_notebook.support.patches import Outcome, Patches

TARGET = "patched_framework:Child.run"


@pytest.fixture
def framework(monkeypatch):
    class Base:
        def run(self, number):
            self.calls = getattr(self, "calls", 0) + 1
            return 1 / number

    class Child(Base):
        pass

    module = types.ModuleType("patched_framework")
    module.Base, module.Child = Base, Child
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return module


def collect(seen):
    def watcher(instance, number):
        seen.append((number, (yield)))

    return watcher


def test_a_watcher_sees_results_and_errors(framework):
    seen = []
    with Patches(pytest.fail) as patches:
        assert patches.watch(TARGET, "Runs", collect(seen))
        assert framework.Child().run(2) == 0.5
        with pytest.raises(ZeroDivisionError) as raised:
            framework.Child().run(0)
    assert seen == [(2, Outcome(0.5)), (0, Outcome(error=raised.value))]
    assert "run" not in vars(framework.Child)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_exception_undoes_the_patch(framework, error):
    original = framework.Base.run
    with pytest.raises(error), Patches(pytest.fail) as patches:
        patches.watch("patched_framework:Base.run", "Runs", collect([]))
        assert framework.Base.run is not original
        raise error
    assert framework.Base.run is original


def test_an_interrupt_during_the_exit_waits_for_it(framework):
    attempts = []

    def undo():
        attempts.append(None)
        if len(attempts) == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), Patches(pytest.fail) as patches:
        patches.watch(TARGET, "Runs", collect([]))
        patches.defer(undo)
    assert len(attempts) == 2
    assert "run" not in vars(framework.Child)


@pytest.mark.parametrize("first_out", [0, 1])
def test_overlapping_blocks_end_in_either_order(framework, first_out):
    seen = [[], []]
    blocks = [Patches(pytest.fail), Patches(pytest.fail)]
    for block, events in zip(blocks, seen, strict=True):
        block.watch(TARGET, "Runs", collect(events))
    framework.Child().run(1)
    blocks[first_out].__exit__()
    framework.Child().run(1)
    blocks[1 - first_out].__exit__()
    assert (len(seen[first_out]), len(seen[1 - first_out])) == (1, 2)
    assert "run" not in vars(framework.Child)


@pytest.mark.parametrize("target", ["patched_framework:Child.gone", "patched_framework.gone:run"])
def test_a_missing_target_is_a_note(framework, target):
    notes = []
    with Patches(notes.append) as patches:
        assert not patches.watch(target, "Runs", collect([]))
    assert notes == [f"Runs were not observed: this version has no {target.replace(':', '.')}."]


def fails_before(instance, number):
    raise KeyError("ours")
    yield


def fails_after(instance, number):
    yield
    raise KeyError("ours")


def has_another_signature():
    yield


@pytest.mark.parametrize("watcher", [fails_before, fails_after, has_another_signature])
def test_a_faulty_watcher_costs_only_its_capability(framework, watcher, monkeypatch):
    monkeypatch.delenv("SOT_NOTEBOOK_RAISE_FAULTS", raising=False)
    notes, seen, instance = [], [], framework.Child()
    with Patches(notes.append) as patches:
        patches.watch(TARGET, "Faults", watcher)
        patches.watch(TARGET, "Runs", collect(seen))
        assert [instance.run(2), instance.run(4)] == [0.5, 0.25]
    assert instance.calls == len(seen) == 2
    [note] = notes
    assert note.startswith("Faults are incomplete: the recorder failed with")


def test_a_faulty_watcher_is_an_error_in_tests(framework, monkeypatch):
    monkeypatch.setenv("SOT_NOTEBOOK_RAISE_FAULTS", "1")
    with pytest.raises(KeyError, match="ours"), Patches(pytest.fail) as patches:
        patches.watch(TARGET, "Faults", fails_after)
        framework.Child().run(2)
