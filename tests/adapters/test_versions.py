"""A framework that is not the tested one costs at most the report, and the report says so."""

import sys

import pytest

import sot_notebook
from sot_notebook.support import patches


def observe(fw):
    with (
        sot_notebook.record(on=fw.name) as trace,
        sot_notebook.backward_debug(on=fw.name) as report,
    ):
        weight = fw.ones([2])
        weight.requires_grad, weight.stop_gradient = True, False
        fw.jit(lambda x: x * 3)(weight).sum().backward()
    assert weight.grad.tolist() == [3, 3]
    assert not patches._installed
    return trace, report


@pytest.mark.parametrize("tested", [True, False])
def test_another_minor_version_is_observed_with_a_note(fw, monkeypatch, tested):
    major, minor, *_ = fw.module.__version__.split(".")
    version = f"{major}.{minor}.99+cpu" if tested else f"{major}.{minor}9.0"
    monkeypatch.setattr(fw.module, "__version__", version)
    trace, report = observe(fw)
    assert (len(trace.graphs), report.pass_count) == (1, 1)
    for notes in (trace.notes, report.notes):
        assert len(notes) == (0 if tested else 1)
        assert all(f"{fw.name} {version} is untested" in note for note in notes)


def test_hooks_that_cannot_be_loaded_leave_the_program_running(fw, monkeypatch):
    for hooks in ("sot", "dynamo", "backward"):
        monkeypatch.setitem(sys.modules, f"sot_notebook.producers.{fw.name}.{hooks}.hooks", None)
    trace, report = observe(fw)
    for (note,) in (trace.notes, report.notes):
        assert note.startswith(f"Nothing was observed: attaching to {fw.name} ")
        assert "It was tested on" in note
    with pytest.warns(UserWarning, match="The cache was not emptied"):
        fw.adapter.forget()


@pytest.mark.torch
@pytest.mark.parametrize("name", ["_FrameAction", "set_code_exec_strategy"])
def test_a_missing_part_of_the_frame_hook_is_named(torch_fw, monkeypatch, name):
    monkeypatch.delattr(torch_fw.module._C._dynamo.eval_frame, name)
    trace, report = observe(torch_fw)
    assert (len(trace.graphs), [name in note for note in trace.notes]) == (1, [True])
    (note,) = report.notes
    assert note.startswith("Nothing was observed") and name in note
