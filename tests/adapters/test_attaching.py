"""The recorder leaves nothing behind, and loses only a part when something is missing."""

import gc
import importlib
import weakref
from importlib.util import find_spec

import pytest

import sot_notebook
from sot_notebook.producers.compiler.recorder import CompileRecorder
from sot_notebook.support import patches
from tests.adapters.frameworks import faults


def branchy(x):
    y = x * 2
    if y.sum() > 0:
        y = y + 1
    return y


def installed_patches(fw):
    with fw.recording(strict=True):
        return [patch for pile in patches._installed.values() for patch in pile]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_everything_is_restored_after_an_error_in_nested_recordings(fw, error):
    places = {(patch.owner, patch.name) for patch in installed_patches(fw)}
    before = {(owner, name): vars(owner).get(name) for owner, name in places}
    with pytest.raises(error), fw.recording() as outer, fw.recording() as inner:
        fw.jit(branchy)(fw.ones([2]))
        raise error
    assert len(places) > 5
    assert {(owner, name): vars(owner).get(name) for owner, name in places} == before
    if fw.name == "torch" and find_spec("torch._dynamo.bytecode_debugger"):
        assert fw.module._C._dynamo.eval_frame.get_bytecode_debugger_callback() is None
    assert outer() == inner()
    assert len(inner().breaks) == 1


@pytest.mark.paddle
def test_paddle_passes_over_our_files_only_while_we_are_attached(paddle_fw):
    def double(x):
        return x * 2

    double.__code__ = double.__code__.replace(co_filename=patches.__file__)
    cache = paddle_fw.module.jit.sot.opcode_translator.executor.executor_cache.OpcodeExecutorCache()
    for block in (sot_notebook.record, sot_notebook.backward_debug):
        with block(on="paddle"):
            paddle_fw.jit(double)(paddle_fw.ones([2]))
    assert double.__code__ not in cache.cache
    paddle_fw.jit(double)(paddle_fw.ones([2]))
    assert double.__code__ in cache.cache


def test_a_layer_that_is_an_argument_is_not_where_a_break_is(fw):
    def step(model, x):
        return branchy(model(x))

    trace = fw.record(fw.jit(step), [fw.Linear(2, 2), fw.ones([2])])
    assert [stop.layer for stop in trace.breaks] == [""]


def test_an_interrupt_during_translation_reaches_the_user(fw, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(reader_class(fw), "stack", interrupt)
        with pytest.raises(KeyboardInterrupt), fw.recording():
            fw.jit(branchy)(fw.ones([2]))
    assert not patches._installed
    fw.adapter.forget()
    assert len(fw.record(fw.jit(branchy), [fw.ones([2])]).graphs) == 2


def test_an_interrupt_while_a_cache_hit_is_recorded_reaches_the_user(fw, monkeypatch):
    def interrupt(*args):
        monkeypatch.undo()
        raise KeyboardInterrupt

    fast = fw.jit(branchy)
    fast(fw.ones([2]))
    monkeypatch.setattr(CompileRecorder, "hit", interrupt)
    with pytest.raises(KeyboardInterrupt), fw.recording():
        fast(fw.ones([2]))
    assert fw.record(fast, [fw.ones([2])]).cache_hits == 2


def test_each_hook_can_be_missing(fw, monkeypatch):
    find, targets = patches.Patches.find, []
    with monkeypatch.context() as patched:
        patched.setattr(patches.Patches, "find", lambda _, target, __: targets.append(target))
        installed_patches(fw)
    assert len(targets) > 5
    for missing in targets:

        def without(self, target, capability, missing=missing):
            return find(self, target + "_gone" * (target == missing), capability)

        monkeypatch.setattr(patches.Patches, "find", without)
        fw.adapter.forget()
        with fw.recording() as finish:
            assert fw.jit(branchy)(fw.ones([2])).tolist() == [3, 3]
        notes = faults(finish())
        assert notes
        assert all("were not observed: this version has no" in note for note in notes)


def reader_class(fw):
    if fw.name == "torch":
        return importlib.import_module("sot_notebook.producers.torch.dynamo.reader").DynamoReader
    return importlib.import_module("sot_notebook.producers.paddle.sot.reader").SotReader


def test_a_fault_in_reading_exceptions_leaves_the_rest(fw, monkeypatch):
    monkeypatch.delenv("SOT_NOTEBOOK_RAISE_FAULTS", raising=False)
    monkeypatch.setattr(reader_class(fw), "exceptions", lambda self, executor: executor.renamed)
    with fw.recording() as finish:
        assert fw.jit(branchy)(fw.ones([2])).tolist() == [3, 3]
    trace = finish()
    [note] = trace.notes
    assert note.startswith("Exception stacks are incomplete")
    assert all(step.exceptions is None and step.stack is not None for step in trace.steps)
    assert [stop.location.line for stop in trace.breaks] == ["if y.sum() > 0:"]


def test_a_recording_keeps_no_argument_alive(fw):
    class Options:
        gain = 2

    with fw.recording() as finish:
        options = Options()
        reference = weakref.ref(options)
        fw.jit(lambda x, options: branchy(x) * options.gain)(fw.ones([2]), options)
        del options
        gc.collect()
        assert reference() is None
    assert finish().graphs


@pytest.mark.torch
def test_a_function_that_is_disabled_without_its_callees_stays_so(torch_fw):
    def callee(x):
        return x.sin()

    @torch_fw.module.compiler.disable(recursive=False)
    def disabled(x):
        return callee(x.cos())

    trace = torch_fw.record(torch_fw.jit(lambda x: disabled(x + 1)), [torch_fw.ones([2])])
    assert [op.name for graph in trace.graphs for op in graph.ops] == ["add", "sin"]
